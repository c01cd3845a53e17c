//! Python's functions in the stacks of allocations.

mod untimed {
    use crate::event;
    use crate::sandbox::{Sandbox, skipped_unless};
    use std::collections::BTreeMap;

    /// Debian's, and those that `scripts/test` installs. Each keeps its frames in another way.
    fn pythons() -> Vec<String> {
        let mut pythons = vec!["/usr/bin/python3".to_string()];
        let first = std::env::var("CALOR_RUNTIMES").ok();
        if !skipped_unless(first.is_some(), "CALOR_RUNTIMES to name a folder of new runtimes") {
            let path = |folder| format!("{}/../../{folder}/bin/python3", first.as_deref().unwrap());
            pythons.extend(["python3.9", "env", "python3.15"].map(path));
        }
        pythons
    }

    #[test]
    fn each_block_is_under_the_very_functions_that_were_running() {
        let sandbox = Sandbox::new();
        sandbox.setup("cp \"$PROGRAMS/memory/frames.py\" .");
        let deep = format!("main;{}block", "deep;".repeat(301));
        let paths = ["plain", "generator;produce", "from_c;größe", "made;one", "made;two"];
        let paths = paths.map(|path| format!("main;{path};block")).into_iter().chain([deep]);
        let expected: BTreeMap<_, _> =
            paths.map(|path| (path, 20)).chain([("plain;block".into(), 1)]).collect();
        let is_ours = |frame: &&str| expected.keys().any(|path| path.split(';').any(|name| name == *frame));
        for python in pythons() {
            sandbox.run(&format!("calor record --heap --heap-interval 500000 {python} -S frames.py"));
            let stacks = event(&sandbox, "", "alloc-bytes");
            let mut found = BTreeMap::new();
            for (stack, bytes) in
                stacks.0.iter().filter(|(stack, _)| stack.split(';').any(|it| it == "block"))
            {
                assert!(!stack.contains("[cut]"), "{python}: {stack}");
                // The interpreter has a `main` of its own.
                let script = stack.split_once("<module>;").map_or(&**stack, |(_, script)| script);
                let path = script.split(';').filter(is_ours).collect::<Vec<_>>().join(";");
                *found.entry(path).or_default() += bytes;
            }
            // A small block beside these may happen to be sampled too.
            let blocks: BTreeMap<_, u64> =
                found.into_iter().map(|(path, bytes): (_, u64)| (path, bytes / 40_000_000)).collect();
            assert_eq!(blocks, expected, "{python}\n{stacks}");
        }
    }
}
