//! Call trees, downwards and upwards.

use super::Report;
use anyhow::{Result, bail};
use calor_analysis::{CallTree, Callers, is_called, share, short_name};
use calor_profile::{FunctionId, Id, Profile, printable};
use std::io::{self, Write};

/// Deeper lines say their depth instead of moving further right.
const DEEPEST_INDENT: u32 = 64;
const MOST_SUGGESTIONS: usize = 5;

/// Fails, with some likely names, if the profile has no such function.
pub(super) fn check_name(profile: &Profile, wanted: &str) -> Result<()> {
    let names = || profile.functions.values().map(|function| &*function.name);
    if names().any(|name| is_called(name, wanted)) {
        return Ok(());
    }
    let like: Vec<_> =
        names().filter(|name| name.contains(wanted)).take(MOST_SUGGESTIONS).map(short_name).collect();
    let hint = if like.is_empty() { String::new() } else { format!("; it has: {}", like.join(", ")) };
    bail!("the profile has no function {wanted}{hint}")
}

/// A line of a tree. Upwards, a function has no self weight apart from the weight that is traced.
struct Line {
    function: FunctionId,
    depth: u32,
    total: u64,
    own: Option<u64>,
}

impl Report<'_> {
    pub(super) fn write_top_down(&self, out: &mut impl Write, tree: &CallTree) -> io::Result<()> {
        self.write_downwards(out, tree, tree.total)
    }

    pub(super) fn write_bottom_up(&self, out: &mut impl Write, tree: &CallTree) -> io::Result<()> {
        let callers = Callers::of_leaves(tree, self.lightest_branch(tree.total));
        self.write_upwards(out, "Self", callers, tree.total)
    }

    pub(super) fn write_around(
        &self,
        out: &mut impl Write,
        tree: &CallTree,
        callers: Option<&str>,
        callees: Option<&str>,
    ) -> io::Result<()> {
        let chosen = |wanted| {
            let functions: Vec<_> =
                self.profile.functions.values().map(|it| is_called(&it.name, wanted)).collect();
            move |function: FunctionId| functions[function.index()]
        };
        if let Some(name) = callers {
            self.write_upwards(
                out,
                "Total",
                Callers::of(tree, chosen(name), self.lightest_branch(tree.total)),
                tree.total,
            )?;
        }
        if let Some(name) = callees {
            self.write_downwards(out, &tree.callees_of(chosen(name)), tree.total)?;
        }
        Ok(())
    }

    fn write_downwards(&self, out: &mut impl Write, tree: &CallTree, whole: u64) -> io::Result<()> {
        let least = self.lightest_branch(whole);
        let nodes = tree.nodes.iter().filter(|node| node.total >= least);
        let lines = nodes.map(|it| Line {
            function: it.function,
            depth: it.depth,
            total: it.total,
            own: Some(it.own),
        });
        self.write_lines(out, "  Total     Self", "Function and its callees", lines, whole)
    }

    fn write_upwards(
        &self,
        out: &mut impl Write,
        share: &str,
        callers: Callers,
        whole: u64,
    ) -> io::Result<()> {
        let lines =
            callers.map(|it| Line { function: it.function, depth: it.depth, total: it.weight, own: None });
        self.write_lines(out, &format!("{share:>7}"), "Function and its callers", lines, whole)
    }

    fn write_lines(
        &self,
        out: &mut impl Write,
        shares: &str,
        heading: &str,
        lines: impl Iterator<Item = Line>,
        whole: u64,
    ) -> io::Result<()> {
        let count_width = self.style.shows_counts.then(|| whole.to_string().len().max("Count".len()));
        let count = |text: &dyn std::fmt::Display| {
            count_width.map(|width| format!("  {text:>width$}")).unwrap_or_default()
        };
        writeln!(out, "{shares}{}  {heading}", count(&"Count"))?;
        for Line { function, depth, total, own } in lines {
            let shares =
                [total].into_iter().chain(own).map(|weight| format!("{:6.2}%", 100.0 * share(weight, whole)));
            let indent = 2 * depth.min(DEEPEST_INDENT) as usize;
            let level = if depth > DEEPEST_INDENT { format!("[{depth}] ") } else { String::new() };
            let function = &self.profile.functions[function];
            let (name, module) = (self.name(&function.name), self.profile.modules[function.module].name());
            let has_others = self.profile.modules.len() > 1;
            let module = if has_others { format!("  ({})", printable(module)) } else { String::new() };
            let shares = shares.collect::<Vec<_>>().join("  ");
            writeln!(out, "{shares}{}  {:indent$}{level}{name}{module}", count(&total), "")?;
        }
        if self.lightest_branch(whole) > 1 {
            let limit = self.style.branch_percent;
            writeln!(out, "Branches under {limit}% are left out.")?;
        }
        writeln!(out)
    }
}
