/** Enough of the syntax of common languages to colour comments, strings, numbers and keywords. */

import { make } from "./dom";

export type Token = readonly [kind: "" | "comment" | "string" | "literal" | "keyword", text: string];

const KEYWORDS = new Set(
  `and as async auto await bool break case catch char class const constexpr continue def default defer del delete do double dyn elif else enum except
  export extends extern false False final finally float fn for from func function go goto if impl import in inline int interface is lambda let long loop
  match mod mut namespace new nil None not null nullptr or package pass private protected pub public raise return self Self short sizeof static struct
  switch template this throw trait true True try type typedef typename typeof union unsafe unsigned use using var virtual void volatile where while with yield`.split(/\s+/),
);

const DOUBLE_QUOTED = /"(?:\\.|[^"\\\n])*"/;
const SINGLE_QUOTED = /'(?:\\.|[^'\\\n])*'/;
/** A lone quote is a lifetime in Rust, and a separator of digits in C++. */
const CHARACTER = /'(?:\\[^'\n]+|\\'|[^'\\\n])'/;
const SLASH_COMMENT = /\/\/.*|\/\*[^]*?(?:\*\/|$)/;

function language(comment: RegExp, ...strings: RegExp[]): RegExp {
  return new RegExp(`(${comment.source})|(${strings.map(({ source }) => source).join("|")})|(\\d[\\w.]*)|[\\p{L}_$][\\p{L}\\w$]*`, "gu");
}

const LANGUAGES: [names: RegExp, tokens: RegExp][] = [
  [/\.(py|pyx|rb|nim)$/, language(/#.*/, /"""[^]*?"""|'''[^]*?'''/, DOUBLE_QUOTED, SINGLE_QUOTED)],
  [/\.([cm]?[jt]sx?|ets|php|go)$/, language(SLASH_COMMENT, /`(?:\\.|[^`\\])*`/, DOUBLE_QUOTED, SINGLE_QUOTED)],
  [/\.([ch](c|h|pp|xx|\+\+)?|cu|tcc|in[cl]|mm?|rs|zig|swift|d|java|kt|scala|cs|cj)$|\/include\/[^.]*$/, language(SLASH_COMMENT, DOUBLE_QUOTED, CHARACTER)],
];

/** The tokens of each of some lines that follow one another. A file of another language stays plain. */
export function tokenize(path: string, lines: string[]): Token[][] {
  const [text, pattern] = [lines.join("\n"), LANGUAGES.find(([names]) => names.test(path))?.[1]];
  const result: Token[][] = [[]];
  let end = 0;
  const addUntil = (next: number, kind: Token[0]): void => {
    text.slice(end, next).split("\n").forEach((part, index) => {
      if (index > 0) result.push([]);
      if (part) result.at(-1)!.push([kind, part]);
    });
    end = next;
  };
  for (const { 0: token, 1: comment, 2: string, 3: number, index } of pattern ? text.matchAll(pattern) : []) {
    const kind = comment ? "comment" : string ? "string" : number ? "literal" : KEYWORDS.has(token) ? "keyword" : "";
    if (!kind) continue;
    addUntil(index, "");
    addUntil(index + token.length, kind);
  }
  addUntil(text.length, "");
  return result;
}

export function coloured(tokens: Token[]): HTMLElement {
  return make("span", "", ...tokens.map(([kind, text]) => (kind ? make("span", kind, text) : text)));
}
