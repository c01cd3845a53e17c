// Runs one loop in each of V8's tiers until it is ended, through closures that are new each time, with garbage.
// The flags --sparkplug-filter, --maglev-filter and --turbo-filter keep each function in the tier of its name.
function innermost(sum, step) {
  return (((sum % 1000003) * 31 + step) % 999983) | 0;
}

function middle(sum, step) {
  return innermost(sum, step) + 1;
}

const makers = [
  () =>
    function inInterpreter(sum) {
      for (let step = 0; step < 3e3; step++) sum = middle(sum, step);
      for (let step = 0; step < 1e3; step++) sum = middle(sum, step);
      return sum;
    },
  () =>
    function inBaseline(sum) {
      for (let step = 0; step < 3e3; step++) sum = middle(sum, step);
      for (let step = 0; step < 1e3; step++) sum = middle(sum, step);
      return sum;
    },
  () =>
    function inMaglev(sum) {
      for (let step = 0; step < 9e3; step++) sum = middle(sum, step);
      for (let step = 0; step < 3e3; step++) sum = middle(sum, step);
      return sum;
    },
  () =>
    function inTurbofan(sum) {
      for (let step = 0; step < 3e4; step++) sum = middle(sum, step);
      for (let step = 0; step < 1e4; step++) sum = middle(sum, step);
      return sum;
    },
];

for (let round = 0, sum = 0; ; round++) {
  for (const make of makers) sum = make()(sum);
  globalThis.garbage = new Array(8000).fill(sum);
  if (round === 200) console.log("ready");
}
