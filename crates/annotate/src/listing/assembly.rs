//! A function's cost by instruction.

use super::{Listing, MAX_WHOLE, file_and_line};
use crate::disassemble::{Instruction, disassemble};
use crate::function::FrameCost;
use crate::{Body, SourcePlace};
use calor_analysis::short_name;
use calor_profile::printable;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

const INSTRUCTIONS_AROUND: usize = 8;

/// The number of the label at each address that the body jumps to within itself.
fn labels(body: &Body, instructions: &[Instruction]) -> BTreeMap<u64, usize> {
    let targets = instructions.iter().filter_map(|instruction| instruction.target);
    let inside: BTreeSet<_> = targets.filter(|target| !body.targets.contains_key(target)).collect();
    inside.into_iter().zip(1..).collect()
}

/// Where an instruction jumps to or what it calls, as the end of its line.
fn destination(instruction: &Instruction, body: &Body, labels: &BTreeMap<u64, usize>) -> String {
    let Some(target) = instruction.target else { return String::new() };
    if let Some(number) = labels.get(&target) {
        format!("  {} L{number}", if target <= instruction.address { '↑' } else { '↓' })
    } else if let Some(name) = body.targets.get(&target) {
        format!("  → {}", printable(&short_name(name)))
    } else {
        String::new()
    }
}

impl Listing<'_> {
    pub(super) fn write_assembly(
        &self,
        out: &mut impl Write,
        body: &Body,
        costs: &BTreeMap<u64, FrameCost>,
    ) -> io::Result<()> {
        let instructions = disassemble(&body.arch, body.address, &body.code);
        let labels = labels(body, &instructions);
        let host = match body.places.values().next().and_then(|places| places.first()) {
            Some(host) if host.function != self.name => {
                format!(", within {}", printable(&short_name(&host.function)))
            }
            _ => String::new(),
        };
        let (heading, blank) = (self.share_columns("Total", "Self"), self.no_shares());
        writeln!(out, "{heading}  Address  Instructions ({}){host}", printable(&body.arch))?;

        let (mut next_address, mut last_places) = (body.address, &[][..]);
        for (instruction, cost) in self.shown_instructions(body, instructions, costs) {
            if instruction.address != next_address {
                writeln!(out, "{blank}{:>9}", "…")?;
            }
            next_address = instruction.address.wrapping_add(instruction.len);
            let places = self.places_at(body, instruction.address);
            if places.first().is_some_and(|place| place.line > 0) && places != last_places {
                writeln!(out, "{blank}{:11}# {}", "", self.source_comment(places))?;
                last_places = places;
            }
            let label =
                labels.get(&instruction.address).map(|number| format!("L{number}:")).unwrap_or_default();
            let (shares, destination) = (self.shares(&cost), destination(&instruction, body, &labels));
            writeln!(
                out,
                "{shares} {:8x}  {label:5} {}{destination}",
                instruction.address, instruction.text
            )?;
        }
        writeln!(out)
    }

    /// The function's instructions with their costs. Of a long function, only those near a sample.
    fn shown_instructions(
        &self,
        body: &Body,
        instructions: Vec<Instruction>,
        costs: &BTreeMap<u64, FrameCost>,
    ) -> Vec<(Instruction, FrameCost)> {
        let mut all = Vec::new();
        for instruction in instructions {
            let mut cost = FrameCost::default();
            for (_, part) in
                costs.range(instruction.address..instruction.address.saturating_add(instruction.len))
            {
                cost.add(part);
            }
            if cost.total() > 0 || !self.places_at(body, instruction.address).is_empty() {
                all.push((instruction, cost));
            }
        }
        if self.views.cold || all.len() <= MAX_WHOLE {
            return all;
        }
        let hot: BTreeSet<_> = (0..all.len()).filter(|&index| all[index].1.total() > 0).collect();
        let is_near = |index: usize| {
            hot.range(index.saturating_sub(INSTRUCTIONS_AROUND)..=index + INSTRUCTIONS_AROUND)
                .next()
                .is_some()
        };
        all.into_iter().enumerate().filter(|&(index, _)| is_near(index)).map(|(_, line)| line).collect()
    }

    /// `places` is not empty.
    fn source_comment(&self, places: &[SourcePlace]) -> String {
        let (place, inlined) = (&places[0], &places[1..]);
        if inlined.is_empty() {
            format!("{}  {}", file_and_line(place), self.text(place.file.as_deref(), place.line).trim())
        } else {
            format!("{}, inlined from {}", file_and_line(place), self.inlined_from(inlined))
        }
    }
}
