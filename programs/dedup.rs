//! Removes duplicates in quadratic time. With debug information, nearly every sample is in the standard library's
//! code that was inlined into `dedup`.

#[inline(never)]
fn dedup(numbers: &[u64]) -> Vec<u64> {
    let mut seen = Vec::new();
    for number in numbers {
        if !seen.contains(number) {
            seen.push(*number);
        }
    }
    seen
}

fn main() {
    let numbers: Vec<u64> = (0..60_000u64).map(|number| number.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
    println!("{}", dedup(&numbers).len());
}
