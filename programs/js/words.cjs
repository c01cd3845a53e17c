// words.cjs ROUNDS: the usual kinds of work in a script: strings, regular expressions, maps, sorting and JSON.
function invent(count) {
  const words = [];
  for (let state = 1; words.length < count; ) {
    state = (Math.imul(state, 48271) + 1) >>> 0;
    words.push((state % 20011).toString(36));
  }
  return words.join(" ");
}

function tally(text) {
  const counts = new Map();
  for (const word of text.match(/\w+/g)) counts.set(word, (counts.get(word) ?? 0) + 1);
  return counts;
}

function byCount(one, other) {
  return other.count - one.count || (one.word < other.word ? -1 : 1);
}

function rank(counts) {
  const entries = [];
  for (const [word, count] of counts) entries.push({ word, count });
  return entries.sort(byCount);
}

function copy(entries) {
  return JSON.parse(JSON.stringify(entries));
}

let total = 0;
for (let left = Number(process.argv[2]); left > 0; left--) total += copy(rank(tally(invent(100000)))).length;
console.log(total);
