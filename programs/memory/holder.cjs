// Holds 40 MB in buffers, which Node takes from malloc.
const kept = [];

function leak() {
  kept.push(Buffer.allocUnsafeSlow(400000).fill(1));
}

for (let count = 0; count < 100; count++) leak();
