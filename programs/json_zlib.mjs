// A Node workload: JSON, regular expressions, zlib and recursion. An argument gives the number of rounds.
import { argv, stdout } from "node:process";
import { deflateSync, inflateSync } from "node:zlib";

/** @param {number} depth @returns {object} */
function tree(depth) {
  return { id: depth, name: `user${depth}@example.com`, kids: depth ? [tree(depth - 1), tree(depth - 1)] : [] };
}

/** @param {number} n @returns {number} */
function fib(n) {
  return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

const rounds = Number(argv[2] ?? 130);
const users = tree(12);
let total = 0;
for (let round = 0; round < rounds; round++) {
  const text = JSON.stringify(users);
  JSON.parse(text);
  total += text.replace(/(\w+)@(\w+)\.com/g, (_, user, host) => host + user).length;
  total += inflateSync(deflateSync(text)).length + fib(29);
}
stdout.write(`${total}\n`);
