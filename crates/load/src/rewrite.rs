//! Writes a profile again, with better names.

use crate::{Error, file};
use calor_binary::Locator;
use calor_output::{Replacement, is_same_file};
use calor_profile::{Detail, Profile};
use calor_resolve::Renamer;
use calor_store::{Damage, Reader, Writer};
use std::fs;
use std::io;
use std::path::Path;

/// Renames the frames of a `.calor` file into `output`, a segment at a time. `output` may be `input`, and is then
/// left alone unless a name got better. Returns the damage that was left out, if there was any.
pub fn rewrite(input: &Path, output: &Path, renamer: &mut Renamer) -> Result<Option<Damage>, Error> {
    let cannot_write = |cause| Error::Write(output.into(), cause);
    let mut reader = Reader::new(file::open(input)?.stream).map_err(|cause| Error::reading(input, cause))?;
    let replacement = Replacement::new(output).map_err(cannot_write)?;
    let mut writer = Writer::new(replacement.file()).map_err(cannot_write)?;

    // The last segment is held back, to say what damage was left out.
    let (mut last, mut next) = (None, Profile::default());
    while reader.append_next(&mut next) {
        renamer.rename(&mut next);
        calor_output::redact(&mut next);
        if let Some(segment) = last.replace(std::mem::take(&mut next)) {
            writer.append(&segment).map_err(cannot_write)?;
        }
    }
    let damage = reader.finish().map_err(|cause| Error::reading(input, cause))?;
    if renamer.improved.is_empty() && is_same_file(input, output) {
        return Ok(damage);
    }
    let mut last = last.unwrap_or_default();
    // The new file gets a whole index.
    if let Some(damage) = damage.filter(|&damage| damage != Damage::Index) {
        damage.add_to(&mut last.account);
    }
    writer.append(&last).map_err(cannot_write)?;
    writer.finish().map_err(cannot_write)?;
    commit(replacement, input).map_err(cannot_write)?;
    Ok(damage)
}

/// Reads a file of any format, renames its frames, and writes it to `output` as a `.calor` file.
pub fn convert(input: &Path, output: &Path, locator: &Locator, renamer: &mut Renamer) -> Result<(), Error> {
    let cannot_write = |cause| Error::Write(output.into(), cause);
    let mut profile = file::read(input, locator, Detail::Samples)?;
    renamer.rename(&mut profile);
    let replacement = Replacement::new(output).map_err(cannot_write)?;
    calor_store::write(replacement.file(), &profile).map_err(cannot_write)?;
    commit(replacement, input).map_err(cannot_write)
}

/// The new file gets the permissions of `input`, less any that the file which it replaces lacked.
fn commit(replacement: Replacement, input: &Path) -> io::Result<()> {
    replacement.file().set_permissions(fs::metadata(input)?.permissions())?;
    replacement.commit()?;
    Ok(())
}
