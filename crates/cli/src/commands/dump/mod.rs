//! `calor dump`

mod elf;
mod own;
mod proto;

use crate::files::result::ResultFile;
use crate::files::{self, cannot_read, cannot_write, default_input};
use crate::text::say;
use anyhow::{Context, Result, bail};
use calor_binary::Locator;
use calor_formats::InputFormat;
use calor_perf_data::{Parts, RawSample};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Print the parts of a perf.data or .calor file as they are stored
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").args(["input", "file", "elf", "proto"]))]
pub struct Args {
    /// The file, or - for standard input [default: profile.calor, else perf.data]
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// The same as -i
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// Instead, say what Calor can use of this ELF file, and list its functions
    #[arg(long, value_name = "FILE", conflicts_with_all = ["head", "data", "features", "export"])]
    elf: Option<PathBuf>,
    /// Instead, print the records of this output of `report --proto`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["head", "data", "features", "export", "sympath"])]
    proto: Option<PathBuf>,
    /// The header and the attributes. With none of --head, -d and -f, all three are printed
    #[arg(long)]
    head: bool,
    /// The records
    #[arg(short, long)]
    data: bool,
    /// The features, or the tables of a .calor file
    #[arg(short, long)]
    features: bool,
    /// Write the record, the registers and the stack bytes of sample N, counted from 0, to files in this folder
    #[arg(long, value_name = "N")]
    export: Option<u64>,
    /// Look for unstripped binaries and debug files under these folders
    #[arg(long, aliases = ["syspath", "symbol-dir"], value_name = "DIR", value_delimiter = ',')]
    sympath: Vec<PathBuf>,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the output file even if it holds something else
    #[arg(long, requires = "output")]
    force: bool,
    /// First print the options to standard error
    #[arg(long)]
    dumpoptions: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let path = [&args.input, &args.file, &args.elf, &args.proto]
        .into_iter()
        .find_map(Option::as_deref)
        .unwrap_or(default_input());
    let locator = Locator::new(&args.sympath)?;
    if args.elf.is_some() {
        let binary = elf::open(path, &locator).with_context(|| cannot_read(path))?;
        return print(args, path, |out| Ok(elf::write(binary, path, out)?));
    }
    let is_chosen = args.head || args.data || args.features;
    let all = !is_chosen && args.export.is_none();
    let parts = Parts { head: args.head || all, data: args.data || all, features: args.features || all };
    let opened = files::open(path)?;
    match opened.format {
        InputFormat::HiperfProto if all => print(args, path, |out| proto::write(opened.stream, out)),
        _ if args.proto.is_some() => bail!("{} is not what `report --proto` writes", path.display()),
        InputFormat::HiperfProto => bail!("--head, -d, -f and --export are not for a protobuf report"),
        InputFormat::Calor if args.export.is_some() => {
            bail!("a .calor file holds no registers or stack bytes to --export; record with --disable-unwind")
        }
        InputFormat::Calor => print(args, path, |out| {
            own::write(opened.stream, parts, (!args.sympath.is_empty()).then_some(locator), out)
        }),
        InputFormat::PerfData => {
            let (mut file, context) =
                calor_load::open_perf_data(path, opened, &locator).with_context(|| cannot_read(path))?;
            if let Some(number) = args.export {
                match calor_perf_data::raw_sample(&mut file, number).with_context(|| cannot_read(path))? {
                    Ok(sample) => export(&sample, number)?,
                    Err(count) => {
                        bail!("--export {number}: the file has {count} samples, and the first is 0")
                    }
                }
            }
            print(args, path, |out| match calor_perf_data::dump(file, parts, &context, out) {
                Err(calor_perf_data::Error::Io(cause)) => Err(cause.into()),
                result => Ok(result?),
            })
        }
        _ => bail!(
            "{} is neither perf.data nor a .calor file; `calor report` and `calor export` read it",
            path.display()
        ),
    }
}

/// Tells a fault of the input from one of the output.
fn print(args: &Args, path: &Path, write: impl FnOnce(&mut files::Sink) -> Result<()>) -> Result<()> {
    let mut fault = Ok(());
    let file = ResultFile { path: args.output.as_deref(), force: args.force, inputs: vec![path] };
    file.write(calor_output::FileKind::Report, |out| {
        if let Err(error) = write(out) {
            match error.downcast::<io::Error>() {
                Ok(cause) => return Err(cause),
                Err(error) => fault = Err(error),
            }
        }
        Ok(())
    })?;
    fault.with_context(|| cannot_read(path))
}

/// Writes the parts of a sample to files with the names that hiperf gives them. A stack holds whatever the program had on it, so the files are their owner's alone.
fn export(sample: &RawSample, number: u64) -> Result<()> {
    let parts = [
        (format!("sample_record_{number}_{}", sample.time), &sample.record),
        (format!("user_regs_{number}"), &sample.registers),
        (format!("user_data_{number}"), &sample.stack),
    ];
    for (part, bytes) in parts.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let name = format!("hiperf_{}_{}_{part}.dump", sample.task.pid, sample.task.tid);
        // Whatever has this name is replaced and not followed, as it may be another user's link.
        let write = || -> io::Result<File> {
            let mut draft = tempfile::NamedTempFile::new_in(".")?;
            draft.write_all(bytes)?;
            Ok(draft.persist(&name)?)
        };
        write().with_context(|| cannot_write(Path::new(&name)))?;
        say(&format!("wrote {name}"));
    }
    Ok(())
}
