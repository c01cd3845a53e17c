// Makes function after function and lets each die, so that V8 moves code and uses its addresses again. It
// prints when each ran, which tells a right name from a stale one.
for (let number = 0; number < 300; number++) {
  const make = new Function(`
    function inner${number}(sum) { for (let step = 0; step < 1e5; step++) sum = (sum * 31 + step) | 0; return sum; }
    return function outer${number}() { for (let turn = 0; turn < 8; turn++) inner${number}(turn); };`);
  const start = process.hrtime.bigint();
  make()();
  console.log(`${number} ${start} ${process.hrtime.bigint()}`);
  if (number % 4 === 0) globalThis.gc();
}
