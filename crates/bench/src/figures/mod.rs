//! One function for each table. A figure that misses its target is marked.

mod answers;
mod commands;
mod deep;
mod fleet;
mod full_machine;
mod javascript;
mod library;
mod many_cpus;
mod memory;
mod peers;
mod python;
mod recording;
mod runtimes;
mod scale;
mod shares;
mod unwinder;
mod verdicts;
mod viewer;
mod without_tables;

pub use answers::answers;
pub use commands::{report, stat};
pub use deep::{crowd, deep};
pub use fleet::fleet;
pub use full_machine::full_machine;
pub use javascript::javascript;
pub use library::markers;
pub use many_cpus::many_cpus;
pub use memory::heap;
pub use peers::peers;
pub use python::python;
pub use recording::{recorder, split, start, stolen_time, workloads};
pub use runtimes::runtimes;
pub use scale::{flat_out, ten_million};
pub use shares::shares;
pub use unwinder::unwinder;
pub use verdicts::{Effort, verdicts};
pub use viewer::viewer;
pub use without_tables::without_tables;

fn heading(title: &str, columns: &[&str]) {
    println!("\n### {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

fn judged(figure: String, holds: bool) -> String {
    if holds { figure } else { format!("**{figure} (missed)**") }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// `ours` as a fraction of `theirs`, which should be one `target`th at most.
fn fraction(ours: f64, theirs: f64, target: f64) -> String {
    judged(format!("1/{:.1$}", theirs / ours, usize::from(theirs < 10.0 * ours)), ours * target <= theirs)
}
