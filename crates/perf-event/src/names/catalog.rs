//! Finds the event that a name stands for on one machine.

use super::parse::{modify, raw_code, split, suggestion};
use super::pmu::{Pmu, common_term, entries};
use super::tracefs::Tracefs;
use super::{Code, Group, NameError, Selector, Variant, arm, generic};
use crate::abi::event_type::{RAW, SOFTWARE, TRACEPOINT};
use std::cell::OnceCell;
use std::io;
use std::path::{Path, PathBuf};

/// hiperf's kinds of event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// What most processors count.
    Hardware,
    /// What the kernel counts.
    Software,
    /// Marked places in the kernel.
    Tracepoint,
    /// The use of the processor's caches.
    Cache,
    /// What only some processors, or other devices, count.
    Raw,
}

/// The events of a machine. Nothing is read before it is needed.
pub struct Catalog {
    devices: PathBuf,
    is_arm: bool,
    pmus: OnceCell<Vec<Pmu>>,
    tracefs: OnceCell<io::Result<Tracefs>>,
}

impl Catalog {
    /// This machine's.
    pub fn host() -> Self {
        Self { tracefs: OnceCell::new(), ..Self::at(Path::new("/sys"), cfg!(target_arch = "aarch64")) }
    }

    /// That of a machine whose `/sys` is at `sys`.
    pub fn at(sys: &Path, is_arm: bool) -> Self {
        let tracefs = Tracefs::at(&sys.join("kernel/tracing")).into();
        Self { devices: sys.join("bus/event_source/devices"), is_arm, pmus: OnceCell::new(), tracefs }
    }

    /// The groups of a list as `-e` takes it.
    pub fn parse(&self, list: &str) -> Result<Vec<Group>, NameError> {
        let mut groups = Vec::new();
        for item in split(list)? {
            let Some((members, rest)) = item.strip_prefix('{').and_then(|item| item.split_once('}')) else {
                groups.extend(self.select(item)?.into_iter().map(|selector| vec![selector]));
                continue;
            };
            let mut group: Group = self.parse(members)?.into_iter().flatten().collect();
            let letters = rest.strip_prefix(':').unwrap_or(rest);
            for selector in group.iter_mut().filter(|_| !letters.is_empty()) {
                selector.modifiers =
                    modify(selector.modifiers, letters).ok_or_else(|| bad_modifiers(letters, item))?;
                selector.name += &format!(":{letters}");
            }
            groups.push(group);
        }
        Ok(groups)
    }

    /// The names that `list` shows, whether or not the machine can count them.
    pub fn names(&self, class: Class) -> Result<Vec<String>, NameError> {
        let first = |table: &[&[&str]]| table.iter().map(|names| names[0].into()).collect();
        Ok(match class {
            Class::Hardware => first(generic::HARDWARE_NAMES),
            Class::Software => first(generic::SOFTWARE_NAMES),
            Class::Cache => generic::cache_events().map(|(name, _)| name).collect(),
            Class::Tracepoint => {
                self.tracing()?.matching("*", "*").into_iter().map(|(name, _)| name).collect()
            }
            Class::Raw => {
                let of_pmu = |pmu: &Pmu| -> Vec<_> {
                    pmu.events().iter().map(|event| format!("{}/{event}/", pmu.name)).collect()
                };
                let arms = arm::EVENTS.iter().map(|(_, name)| format!("raw-{name}"));
                arms.chain(self.pmus().iter().flat_map(of_pmu)).collect()
            }
        })
    }

    /// The root of tracefs. The path may last only as long as the catalog.
    pub fn tracefs(&self) -> Result<&Path, NameError> {
        Ok(&self.tracing()?.root)
    }

    /// The system and the `format` file of a tracepoint, by its name with or without modifiers.
    pub fn tracepoint_format(&self, name: &str) -> Option<(String, String)> {
        let mut parts = name.split(':');
        let (system, event) = (parts.next()?, parts.next()?);
        let file = self.tracefs().ok()?.join("events").join(system).join(event).join("format");
        Some((system.into(), std::fs::read_to_string(file).ok()?))
    }

    fn tracing(&self) -> Result<&Tracefs, NameError> {
        self.tracefs.get_or_init(Tracefs::find).as_ref().map_err(|cause| {
            NameError(format!(
                "tracepoints need root, or a readable tracefs at /sys/kernel/tracing ({cause})"
            ))
        })
    }

    fn pmus(&self) -> &[Pmu] {
        self.pmus.get_or_init(|| {
            entries(&self.devices).iter().filter_map(|name| Pmu::open(&self.devices, name)).collect()
        })
    }

    fn cores(&self) -> impl Iterator<Item = &Pmu> + Clone {
        self.pmus().iter().filter(|pmu| pmu.cores.is_some())
    }

    /// One event, or all the tracepoints that a pattern matches.
    fn select(&self, text: &str) -> Result<Vec<Selector>, NameError> {
        let (mut selectors, letters) =
            if let [source, terms, rest] = text.splitn(3, '/').collect::<Vec<_>>()[..] {
                let mut selector = self.with_terms(source, terms)?;
                selector.name += if selector.name.ends_with('/') { rest } else { "" };
                (vec![selector], rest.strip_prefix(':').unwrap_or(rest))
            } else {
                let (name, rest) = text.split_once(':').unwrap_or((text, ""));
                match self.named(name) {
                    Some(selector) => (vec![Selector { name: text.into(), ..selector }], rest),
                    None if modify(Default::default(), rest).is_some() => return Err(self.unknown(name)),
                    None => {
                        let (event, letters) = rest.split_once(':').unwrap_or((rest, ""));
                        (self.tracepoints(name, event, &rest[event.len()..])?, letters)
                    }
                }
            };
        for selector in &mut selectors {
            selector.modifiers =
                modify(selector.modifiers, letters).ok_or_else(|| bad_modifiers(letters, text))?;
        }
        Ok(selectors)
    }

    fn with_terms(&self, source: &str, terms: &str) -> Result<Selector, NameError> {
        let name = format!("{source}/{terms}/");
        if let Some(pmu) = self.pmus().iter().find(|pmu| pmu.name == source) {
            // `cpu_atom/cycles/` is the generic event on one kind of core.
            return pmu.select(terms).or_else(|error| {
                let generic = generic::all().find(|(name, code)| name == terms && code.kind != SOFTWARE);
                let (_, code) = generic.filter(|_| pmu.cores.is_some() || pmu.kind == RAW).ok_or(error)?;
                let variant =
                    if self.cores().count() > 1 { on_core(code, pmu) } else { Variant { code, cpus: None } };
                Ok(Selector { variants: vec![variant], ..Selector::absent(&name) })
            });
        }
        let mut selector = Selector {
            name,
            ..self.named(source).ok_or_else(|| {
                let known = self.pmus().iter().map(|pmu| pmu.name.clone());
                NameError(format!("this machine has no PMU `{source}`{}", suggestion(source, known)))
            })?
        };
        for term in terms.split(',').filter(|term| !term.is_empty()) {
            if !common_term(term, &mut selector)? {
                return Err(NameError(format!(
                    "{source} takes the terms name, period and freq, not `{term}`"
                )));
            }
        }
        Ok(selector)
    }

    fn named(&self, name: &str) -> Option<Selector> {
        let with = |variants| Some(Selector { variants, ..Selector::absent(name) });
        if let Some((_, code)) = generic::all().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            return with(self.on_every_core(code));
        }
        if let Some(&(config, _)) =
            arm::EVENTS.iter().find(|&&(_, known)| name.strip_prefix("raw-") == Some(known))
        {
            let lacks = |pmu: &Pmu| arm::is_advertised_if_present(config) && !pmu.advertises(config);
            let present = self.is_arm && !self.cores().all(lacks);
            return with(if present { self.on_every_core(Code::new(RAW, config)) } else { Vec::new() });
        }
        // `stat` measures these itself.
        if ["duration_time", "user_time", "system_time"].contains(&name) {
            return with(Vec::new());
        }
        if let Some(config) = raw_code(name) {
            return with(self.on_every_core(Code::new(RAW, config)));
        }
        let having = self.pmus().iter().filter(|pmu| pmu.events().iter().any(|event| event == name));
        having.filter_map(|pmu| pmu.select(name).ok()).reduce(|mut all, more| {
            all.variants.extend(more.variants);
            all
        })
    }

    fn on_every_core(&self, code: Code) -> Vec<Variant> {
        if code.kind == SOFTWARE || self.cores().count() < 2 {
            return vec![Variant { code, cpus: None }];
        }
        self.cores().map(|pmu| on_core(code, pmu)).collect()
    }

    fn tracepoints(&self, system: &str, event: &str, suffix: &str) -> Result<Vec<Selector>, NameError> {
        let found = self.tracing()?.matching(system, event);
        if found.is_empty() {
            let name = format!("{system}:{event}");
            let hint = suggestion(&name, self.names(Class::Tracepoint)?);
            return Err(NameError(format!(
                "there is no tracepoint `{name}`{hint}; `calor list tp` shows them all"
            )));
        }
        Ok(found
            .into_iter()
            .map(|(name, id)| Selector::new(&(name + suffix), Code::new(TRACEPOINT, id)))
            .collect())
    }

    fn unknown(&self, name: &str) -> NameError {
        let known = generic::all().map(|(name, _)| name).chain(self.names(Class::Raw).unwrap_or_default());
        let hint = suggestion(name, known.chain(self.pmus().iter().flat_map(Pmu::events)));
        NameError(format!("there is no event `{name}`{hint}; `calor list` shows them all"))
    }
}

/// A generic event names its PMU in the upper half of `config`, and a raw one by its type.
fn on_core(code: Code, pmu: &Pmu) -> Variant {
    let code = match code.kind {
        RAW => Code { kind: pmu.kind, ..code },
        kind => Code::new(kind, code.config[0] | u64::from(pmu.kind) << 32),
    };
    Variant { code, cpus: pmu.cores.clone() }
}

fn bad_modifiers(letters: &str, event: &str) -> NameError {
    NameError(format!(
        "in `{event}`, `{letters}` is no modifier; they are u, k, h, G, H, I, D, P and p up to three times"
    ))
}
