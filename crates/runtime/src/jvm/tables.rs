//! The tables of fields and types that libjvm exports for its own debugger, as `gHotSpotVMStructs` and
//! `gHotSpotVMTypes`. They are read from the process, since the file has them before relocation.

use super::read::{self, Field};
use crate::{LiveMemory, LoadBias, RuntimeFlag};
use calor_binary::Binary;
use calor_unwind::{LinkAddress, ProcessAddress};
use rustc_hash::FxHashMap;

/// Several times what any release has.
const MAX_ENTRIES: u64 = 8192;
const MAX_ENTRY_BYTES: u64 = 256;
/// The bits of `JVMFlag::_flags` that say who has set an option. They are 0 for a default.
const FLAG_ORIGIN: u64 = 0xf;

struct Member {
    /// The name of its type, or empty.
    declared_as: String,
    /// Its offset, or the address of a static one.
    position: u64,
}

pub(super) struct Tables<'a> {
    binary: &'a Binary,
    bias: LoadBias,
    /// By names such as `CodeBlob::_size`.
    members: FxHashMap<String, Member>,
    sizes: FxHashMap<String, u64>,
}

impl<'a> Tables<'a> {
    /// `None` until the library has been loaded and has run its initialisers.
    pub fn read(binary: &'a Binary, memory: &dyn LiveMemory, bias: LoadBias) -> Option<Self> {
        let mut tables = Self { binary, bias, members: FxHashMap::default(), sizes: FxHashMap::default() };
        let exported = |name: &str| memory.word(bias.apply(binary.elf.exported_address(name)?));
        let column =
            |name: &str, size| Some(Field { offset: exported(&format!("gHotSpotVM{name}Offset"))?, size });

        let entries =
            Entries::new(exported("gHotSpotVMStructs")?, exported("gHotSpotVMStructEntryArrayStride")?)?;
        let [owner, name, declared_as, offset, address] =
            ["TypeName", "FieldName", "TypeString", "Offset", "Address"]
                .map(|name| column(&format!("StructEntry{name}"), 8));
        let is_static = column("StructEntryIsStatic", 4)?;
        for entry in entries.until_null(owner?, memory)? {
            let key = format!("{}::{}", tables.text(owner?.of(&entry)?)?, tables.text(name?.of(&entry)?)?);
            let position = if is_static.of(&entry)? == 0 { offset? } else { address? }.of(&entry)?;
            let declared_as = tables.text(declared_as?.of(&entry)?).unwrap_or_default();
            tables.members.insert(key, Member { declared_as, position });
        }

        let entries =
            Entries::new(exported("gHotSpotVMTypes")?, exported("gHotSpotVMTypeEntryArrayStride")?)?;
        let (name, size) = (column("TypeEntryTypeName", 8)?, column("TypeEntrySize", 8)?);
        for entry in entries.until_null(name, memory)? {
            tables.sizes.insert(tables.text(name.of(&entry)?)?, size.of(&entry)?);
        }
        Some(tables)
    }

    /// A string among the library's constants.
    fn text(&self, address: u64) -> Option<String> {
        let bytes = self.binary.elf.loaded(LinkAddress(address.checked_sub(self.bias.0)?))?;
        Some(String::from_utf8_lossy(&bytes[..memchr::memchr(0, &bytes)?]).into_owned())
    }

    /// The address of a static member.
    pub fn address(&self, name: &str) -> Option<u64> {
        Some(self.members.get(name)?.position).filter(|&address| address != 0)
    }

    /// The offset of a member of any type.
    pub fn offset(&self, name: &str) -> Option<u64> {
        Some(self.members.get(name)?.position).filter(|&offset| offset <= u16::MAX.into())
    }

    /// A member that is a number or a pointer.
    pub fn field(&self, name: &str) -> Option<Field> {
        let size = match self.members.get(name)?.declared_as.trim_start_matches("volatile ") {
            "bool" | "u1" => 1,
            "u2" | "uint16_t" | "int16_t" | "unsigned short" => 2,
            "int" | "unsigned int" | "u4" | "uint32_t" => 4,
            "address" | "size_t" => 8,
            other if other.ends_with('*') => 8,
            _ => return None,
        };
        Some(Field { offset: self.offset(name)?, size })
    }

    /// A member that has had two names.
    pub fn either(&self, older: &str, newer: &str) -> Option<Field> {
        self.field(older).or_else(|| self.field(newer))
    }

    pub fn size_of(&self, name: &str) -> Option<u64> {
        self.sizes.get(name).copied().filter(|&size| size <= u16::MAX.into())
    }

    /// The JDK's feature release, such as 21.
    pub fn version(&self, memory: &dyn LiveMemory) -> Option<u64> {
        let major = self.address("Abstract_VM_Version::_vm_major_version")?;
        let major = Field { offset: 0, size: 4 }.at(major, memory).filter(|&major| major != 0)?;
        // Up to JDK 8, which had one code heap, HotSpot had numbers of its own: 25 was that of JDK 8.
        Some(if self.address("CodeCache::_heap").is_some() { major.saturating_sub(17) } else { major })
    }

    /// An option of the kind `-XX:+NAME`, if it is off and nobody has asked for that.
    pub fn flag_off_by_default(&self, wanted: &str, memory: &dyn LiveMemory) -> Option<RuntimeFlag> {
        let (first, stride) =
            (read::word(memory, self.address("JVMFlag::flags")?)?, self.size_of("JVMFlag")?);
        let name = self.field("JVMFlag::_name")?;
        let pointer = Field { offset: self.offset("JVMFlag::_addr")?, size: 8 };
        let attributes = Field { offset: self.offset("JVMFlag::_flags")?, size: 4 };
        let flags = Entries::new(first, stride)?.until_null(name, memory)?;
        let is_wanted = |flag: &[u8]| name.of(flag).and_then(|it| self.text(it)).as_deref() == Some(wanted);
        let (flag, index) = flags.iter().zip(0..).find(|(flag, _)| is_wanted(flag))?;
        let address = pointer.of(flag)?;
        let is_off = Field { offset: 0, size: 1 }.at(address, memory)? == 0;
        (is_off && attributes.of(flag)? & FLAG_ORIGIN == 0).then_some(RuntimeFlag {
            address: ProcessAddress(address),
            pointed_at_from: ProcessAddress(first.wrapping_add(index * stride + pointer.offset)),
        })
    }
}

/// An array that ends with an entry whose name is null.
struct Entries {
    start: u64,
    stride: u64,
}

impl Entries {
    fn new(start: u64, stride: u64) -> Option<Self> {
        (1..=MAX_ENTRY_BYTES).contains(&stride).then_some(Self { start, stride })
    }

    fn until_null(&self, name: Field, memory: &dyn LiveMemory) -> Option<Vec<Vec<u8>>> {
        let mut bytes = vec![0; (MAX_ENTRIES * self.stride) as usize];
        let len = memory.read(ProcessAddress(self.start), &mut bytes);
        let entries = bytes[..len].chunks_exact(self.stride as usize);
        let count = entries.clone().position(|entry| name.of(entry) == Some(0))?;
        Some(entries.take(count).map(Vec::from).collect())
    }
}
