// Spends three parts of its time on one line of a function, and one part on another.
"use strict";

/** @param {number} steps */
function twoLoops(steps) {
  let long = 1;
  for (let step = 0; step < 3 * steps; step++) long = (Math.imul(long, 31) + step) % 1000003;
  let short = 1;
  for (let step = 0; step < steps; step++) short = (Math.imul(short, 31) + step) % 1000003;
  return long + short;
}

let sum = 0;
for (let round = 0; round < 3000; round++) sum += twoLoops(5000);
console.log(sum);
