//! A source of events as sysfs describes it, by the kernel's `sysfs-bus-event_source-devices-*` documents.

use super::parse::{number, parse_cpus, raw_code, suggestion};
use super::{Code, NameError, Rate, Selector, Variant};
use std::fs;
use std::path::{Path, PathBuf};

pub(super) struct Pmu {
    pub name: String,
    pub kind: u32,
    /// The CPUs of a kind of core. x86 processors with one kind have no such list.
    pub cores: Option<Vec<u32>>,
    folder: PathBuf,
}

/// The names in a folder, sorted.
pub(super) fn entries(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

impl Pmu {
    pub fn open(devices: &Path, name: &str) -> Option<Self> {
        let mut pmu = Self { name: name.into(), kind: 0, cores: None, folder: devices.join(name) };
        pmu.kind = pmu.read("type")?.parse().ok()?;
        pmu.cores = pmu.read("cpus").and_then(|list| parse_cpus(&list));
        Some(pmu)
    }

    fn read(&self, file: &str) -> Option<String> {
        Some(fs::read_to_string(self.folder.join(file)).ok()?.trim().into())
    }

    /// The names of its events. The files with a dot in their names describe the others.
    pub fn events(&self) -> Vec<String> {
        entries(&self.folder.join("events")).into_iter().filter(|name| !name.contains('.')).collect()
    }

    /// Whether one of its events has this `config`.
    pub fn advertises(&self, config: u64) -> bool {
        self.events()
            .iter()
            .filter_map(|name| self.select(name).ok()?.code())
            .any(|code| code.config[0] == config)
    }

    /// The event that `terms` describe. It is named `PMU/TERMS/` unless they say otherwise.
    pub fn select(&self, terms: &str) -> Result<Selector, NameError> {
        let mut selector = Selector::absent(&format!("{}/{terms}/", self.name));
        let mut code = Code::new(self.kind, 0);
        for term in terms.split(',').map(str::trim).filter(|term| !term.is_empty()) {
            if let Some(definition) = self.read(&format!("events/{term}")) {
                // A value of ? is for the user to give.
                for term in definition.split(',').filter(|term| !term.ends_with('?')) {
                    self.apply(term, &mut code, &mut selector)?;
                }
                let scale = self.read(&format!("events/{term}.scale")).and_then(|scale| scale.parse().ok());
                selector.scale =
                    self.read(&format!("events/{term}.unit")).map(|unit| (scale.unwrap_or(1.0), unit));
            } else {
                self.apply(term, &mut code, &mut selector)?;
            }
        }
        // A PMU outside the cores is to be opened on one CPU of each package, or it counts several times.
        let cpus = self.read("cpumask").and_then(|list| parse_cpus(&list)).or_else(|| self.cores.clone());
        selector.variants.push(Variant { code, cpus });
        Ok(selector)
    }

    fn apply(&self, term: &str, code: &mut Code, selector: &mut Selector) -> Result<(), NameError> {
        if common_term(term, selector)? {
            return Ok(());
        }
        let (key, text) = term.split_once('=').unwrap_or((term, "1"));
        let whole = key.starts_with("config").then(|| format!("{key}:0-63"));
        let Some(format) = self.read(&format!("format/{key}")).or(whole) else {
            let known = [entries(&self.folder.join("format")), self.events()].concat();
            let unknown = || {
                NameError(format!(
                    "the PMU {} has no term or event `{key}`{}",
                    self.name,
                    suggestion(key, known)
                ))
            };
            code.config[0] = raw_code(term).ok_or_else(unknown)?;
            return Ok(());
        };
        let mut value =
            number(text).ok_or_else(|| NameError(format!("in `{term}`, `{text}` is not a number")))?;
        // As in `config1:0-7,32-35`: the value's bits go to these places, lowest first.
        let places = format.split_once(':').and_then(|(word, bits)| {
            let word = ["config", "config1", "config2"].iter().position(|&known| known == word)?;
            Some((word, parse_cpus(bits).filter(|bits| bits.iter().all(|&bit| bit < 64))?))
        });
        let (word, bits) = places
            .ok_or_else(|| NameError(format!("the term `{key}` is in {format}, which Calor cannot set")))?;
        for &bit in &bits {
            code.config[word] = code.config[word] & !(1 << bit) | (value & 1) << bit;
            value >>= 1;
        }
        if value != 0 {
            return Err(NameError(format!("`{term}` is too large: the term has {} bits", bits.len())));
        }
        Ok(())
    }
}

/// Applies a term that any event may have. False if it is none of those.
pub(super) fn common_term(term: &str, selector: &mut Selector) -> Result<bool, NameError> {
    let positive = |text| {
        let value = number(text).filter(|&value| value > 0 && value < 1 << 63);
        value.ok_or_else(|| NameError(format!("`{term}` needs a number above 0")))
    };
    match term.split_once('=') {
        Some(("name", name)) => selector.name = name.trim_matches(['\'', '"']).into(),
        Some(("period", text)) => selector.rate = Some(Rate::Period(positive(text)?)),
        Some(("freq", text)) => selector.rate = Some(Rate::Frequency(positive(text)?)),
        _ => return Ok(false),
    }
    Ok(true)
}
