//! Loads `bpf/copy.o` into the kernel, and fills its maps.
//!
//! `aya-obj` parses and links the object. aya's own loader would first parse the kernel's types, which this program
//! does not need, and which adds 30 ms to the start of every recording.
#![allow(unsafe_code)]

use aya_obj::Object;
use aya_obj::btf::BtfFeatures;
use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_type};
use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

/// The parser reads the object's headers in place.
#[repr(align(8))]
struct Aligned<T: ?Sized>(T);

static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("../../../../bpf/copy.o"));

/// A map with 32-bit keys.
pub(super) struct Map {
    fd: OwnedFd,
    value_size: usize,
}

impl Map {
    fn create(map: &aya_obj::Map, max_entries: u32) -> io::Result<Self> {
        let fd = create(bpf_cmd::BPF_MAP_CREATE, |attr| {
            // SAFETY: every field of the union is plain data.
            let fields = unsafe { &mut attr.__bindgen_anon_1 };
            (fields.map_type, fields.map_flags, fields.max_entries) =
                (map.map_type(), map.map_flags(), max_entries);
            (fields.key_size, fields.value_size) = (map.key_size(), map.value_size());
        })?;
        Ok(Self { fd, value_size: map.value_size() as usize })
    }

    pub fn set(&self, key: u32, words: &[u64]) -> io::Result<()> {
        self.change(
            bpf_cmd::BPF_MAP_UPDATE_ELEM,
            key,
            &words.iter().flat_map(|it| it.to_ne_bytes()).collect::<Vec<_>>(),
        )
    }

    pub fn set_descriptor(&self, key: u32, fd: BorrowedFd<'_>) -> io::Result<()> {
        self.change(bpf_cmd::BPF_MAP_UPDATE_ELEM, key, &fd.as_raw_fd().to_ne_bytes())
    }

    pub fn remove(&self, key: u32) {
        self.change(bpf_cmd::BPF_MAP_DELETE_ELEM, key, &[]).ok();
    }

    fn change(&self, command: bpf_cmd, key: u32, value: &[u8]) -> io::Result<()> {
        let has_value = command == bpf_cmd::BPF_MAP_UPDATE_ELEM;
        assert!(!has_value || value.len() == self.value_size, "copy.c has another structure");
        let result = call(command, |attr| {
            // SAFETY: every field of the union is plain data.
            let fields = unsafe { &mut attr.__bindgen_anon_2 };
            (fields.map_fd, fields.key) = (self.fd.as_raw_fd() as u32, &raw const key as u64);
            fields.__bindgen_anon_1.value = if has_value { value.as_ptr() as u64 } else { 0 };
        });
        result.map(drop)
    }
}

/// The program, and the maps that `copy.c` describes.
pub(super) struct Program {
    fd: OwnedFd,
    pub settings: Map,
    pub threads: Map,
    pub pythons: Map,
    pub rings: Map,
}

impl Program {
    /// `cpus` is one more than the highest number of a CPU.
    pub fn load(cpus: u32) -> io::Result<Self> {
        let mut object = Object::parse(&OBJECT.0).map_err(io::Error::other)?;
        let definitions = std::mem::take(&mut object.maps);
        let mut maps = HashMap::new();
        for (name, map) in &definitions {
            maps.insert(&**name, Map::create(map, if name == "rings" { cpus } else { map.max_entries() })?);
        }
        let sections: HashSet<_> = object.functions.keys().map(|&(section, _)| section).collect();
        let descriptors = definitions.iter().map(|(name, map)| (&**name, maps[&**name].fd.as_raw_fd(), map));
        object.relocate_maps(descriptors, &sections).map_err(io::Error::other)?;
        object.relocate_calls(&sections).map_err(io::Error::other)?;

        let types = load_types(&mut object)?;
        let fd = load_code(&object, &types)?;
        let mut take = |name| maps.remove(name).ok_or(io::ErrorKind::NotFound);
        Ok(Self {
            fd,
            settings: take("settings")?,
            threads: take("threads")?,
            pythons: take("pythons")?,
            rings: take("rings")?,
        })
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The verifier asks for the types of a program that has callbacks.
fn load_types(object: &mut Object) -> io::Result<OwnedFd> {
    // A kernel that has `bpf_loop` (Linux 5.17) knows every kind of type in the object.
    let features = BtfFeatures::new(true, true, true, true, true, true, true, true);
    let types = object.fixup_and_sanitize_btf(&features).map_err(io::Error::other)?;
    let bytes = types.ok_or(io::ErrorKind::NotFound)?.to_bytes();
    create(bpf_cmd::BPF_BTF_LOAD, |attr| {
        // SAFETY: every field of the union is plain data.
        let fields = unsafe { &mut attr.__bindgen_anon_7 };
        (fields.btf, fields.btf_size) = (bytes.as_ptr() as u64, bytes.len() as u32);
    })
}

fn load_code(object: &Object, types: &OwnedFd) -> io::Result<OwnedFd> {
    let program = object.programs.values().next().ok_or(io::ErrorKind::NotFound)?;
    let function = &object.functions[&program.function_key()];
    let functions = function.func_info.func_info_bytes();
    create(bpf_cmd::BPF_PROG_LOAD, |attr| {
        // SAFETY: every field of the union is plain data.
        let fields = unsafe { &mut attr.__bindgen_anon_3 };
        fields.prog_type = bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT as u32;
        (fields.insns, fields.insn_cnt) =
            (function.instructions.as_ptr() as u64, function.instructions.len() as u32);
        (fields.license, fields.prog_btf_fd) = (object.license.as_ptr() as u64, types.as_raw_fd() as u32);
        (fields.func_info, fields.func_info_cnt) =
            (functions.as_ptr() as u64, function.func_info.len() as u32);
        fields.func_info_rec_size = function.func_info_rec_size as u32;
    })
}

/// Gives a command whose result is a new descriptor.
fn create(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, and no one else has it.
    call(command, fill).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// What `fill` points to must outlive the call, and be as large as the command reads.
fn call(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<i32> {
    // SAFETY: zeros are valid in every field, and the kernel wants them in those that a command does not use.
    let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attr);
    // SAFETY: the attributes are as large as stated, and this module's commands only read through their pointers.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw const attr, size_of::<bpf_attr>()) };
    Ok(nix::errno::Errno::result(result)? as i32)
}
