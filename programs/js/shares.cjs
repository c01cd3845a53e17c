// shares.cjs ROUNDS: three functions whose work stands as 6:3:1, small enough for V8 to inline in their caller.
function sixty(sum) {
  for (let step = 0; step < 6000; step++) sum = (Math.imul(sum, 31) + step) | 0;
  return sum;
}

function thirty(sum) {
  for (let step = 0; step < 3000; step++) sum = (Math.imul(sum, 31) + step) | 0;
  return sum;
}

function ten(sum) {
  for (let step = 0; step < 1000; step++) sum = (Math.imul(sum, 31) + step) | 0;
  return sum;
}

function round(sum) {
  return ten(thirty(sixty(sum)));
}

let sum = 0;
for (let left = Number(process.argv[2]); left > 0; left--) sum = round(sum);
console.log(sum);
