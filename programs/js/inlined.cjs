// Three functions that V8's optimisers inline into one, for about a second.
function innermost(sum, step) {
  return (((sum % 1000003) * 31 + step) % 999983) | 0;
}

function middle(sum, step) {
  return innermost(sum, step) + 1;
}

function outermost(sum) {
  for (let step = 0; step < 1e4; step++) sum = middle(sum, step);
  return sum;
}

let sum = 0;
for (const end = Date.now() + 1000; Date.now() < end; ) sum = outermost(sum);
console.log(sum);
