//! Where one build of HotSpot keeps what a walk needs. Most of it is from the build's own tables. What those lack is
//! the same in all known versions, or is chosen here by the version.

use super::CALL_STUB_RETURN;
use super::read::Field;
use super::tables::Tables;
use calor_unwind::Arch;

/// How HotSpot uses one kind of processor. Registers go by their DWARF numbers.
#[derive(Clone, Copy)]
pub(super) struct Conventions {
    pub arch: Arch,
    /// The interpreter's pointer to the present bytecode.
    pub bcp_register: u16,
    /// How far below the frame pointer it keeps that during a call. The fixed part of a frame ends with the next word.
    pub bcp_slot: u64,
    /// In which an interpreted method's entry gets its caller's stack pointer.
    pub sender_sp_register: u16,
    /// In which the entry of a method without a frame, such as `Math.sin`, keeps its return address across its call.
    pub continuation_register: Option<u16>,
    /// In which an exception's handler gets the pc that threw.
    pub throwing_pc_register: u16,
    /// Whether compiled code jumps through a register for a `switch`. Otherwise it does so only to reach distant code.
    pub has_jump_tables: bool,
}

impl Conventions {
    fn new(arch: Arch, version: u64) -> Self {
        match arch {
            Arch::X86_64 => Self {
                arch,
                bcp_register: 13,
                bcp_slot: 64,
                sender_sp_register: 13,
                continuation_register: None,
                throwing_pc_register: 1,
                has_jump_tables: true,
            },
            Arch::Aarch64 => Self {
                arch,
                bcp_register: 22,
                bcp_slot: 72,
                sender_sp_register: if version >= 20 { 19 } else { 13 },
                continuation_register: Some(if version >= 20 { 23 } else { 19 }),
                throwing_pc_register: 3,
                has_jump_tables: false,
            },
        }
    }
}

pub(super) struct Layout {
    pub conventions: Conventions,
    /// See [`Numbers::excess`](super::read::Numbers::excess).
    pub number_excess: u8,
    /// The address of the variable that holds the address to which Java returns from a call by native code.
    pub call_stub_return: u64,
    pub heaps: HeapLayout,
    pub blob: BlobLayout,
    pub compiled: CompiledLayout,
    pub method: MethodLayout,
    pub interpreter: InterpreterLayout,
}

pub(super) struct HeapLayout {
    /// The address of `CodeCache::_heaps`.
    pub list: u64,
    pub list_len: Field,
    pub list_data: Field,
    /// The offsets of a heap's two `VirtualSpace`s.
    pub memory: u64,
    pub segment_map: u64,
    pub space_start: Field,
    pub space_end: Field,
    pub segment_shift: Field,
    /// A block's header comes just before its blob.
    pub block_bytes: u64,
    pub block_is_used: Field,
}

/// A member that gives an address. Most were pointers until JDK 23, and are offsets since.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Pointer(Field),
    Offset(Field),
}

impl Place {
    fn new(tables: &Tables<'_>, pointer: &str, offset: &str) -> Option<Self> {
        tables.field(pointer).map(Self::Pointer).or_else(|| tables.field(offset).map(Self::Offset))
    }

    /// `base` is what an offset counts from.
    pub fn of(self, structure: &[u8], base: u64) -> Option<u64> {
        match self {
            Self::Pointer(field) => field.of(structure),
            Self::Offset(field) => base.checked_add(field.of(structure)?),
        }
    }
}

pub(super) struct BlobLayout {
    /// The size of the largest header, which is a compiled method's.
    pub header_bytes: u64,
    pub name: Field,
    pub size: Field,
    pub frame_words: Field,
    pub code_start: Place,
    pub code_end: Place,
}

/// An `nmethod`.
pub(super) struct CompiledLayout {
    pub method: Field,
    pub compile_id: Field,
    /// An offset counts from the start of the code. The others count from the blob's.
    pub verified_entry: Place,
    pub stubs: Field,
    pub exception_handler: Field,
    pub deopt_handlers: [Place; 2],
    /// Where a deoptimised frame keeps its true return address, from its stack pointer.
    pub original_pc: Field,
    pub debug: DebugLayout,
    pub pc_desc_bytes: usize,
    pub pc_desc_pc: Field,
    pub pc_desc_scope: Field,
    /// An `ImmutableOopMapSet`, which is followed by a pair for each safepoint.
    pub oop_maps: Field,
    pub oop_map_count: Field,
    pub oop_map_set_bytes: u64,
    pub oop_map_pair_bytes: u64,
    pub oop_map_pc: Field,
}

/// Where a compiled method has its three tables: the methods that it refers to, its scopes, and its pcs.
pub(super) enum DebugLayout {
    /// Up to JDK 22 they follow each other in the blob.
    InBlob { metadata: Field, scopes: Field, pcs: Field, pcs_end: Field },
    /// From JDK 23 the pcs and then the scopes are in memory of their own.
    Apart { data: Field, data_size: Field, pcs: Field, scopes: Field, metadata: MetadataLayout },
}

pub(super) enum MetadataLayout {
    /// At this offset from the end of the code.
    AfterCode(Field),
    /// From JDK 25, after the relocations in memory of their own.
    Apart { data: Field, data_size: Field, relocations_size: Field },
}

pub(super) struct MethodLayout {
    pub const_method: Field,
    /// The bytecodes follow a `ConstMethod`, and the table of lines follows them.
    pub const_method_bytes: u64,
    pub const_method_words: Field,
    pub flags: Field,
    pub pool: Field,
    pub code_size: Field,
    pub name_index: Field,
    /// The entries follow a `ConstantPool`.
    pub pool_bytes: u64,
    pub pool_holder: Field,
    /// The class has it up to JDK 14, and its pool since.
    pub source_index_in_class: Option<Field>,
    pub source_index_in_pool: Option<Field>,
    pub class_name: Field,
    pub symbol_len: Field,
    pub symbol_body: u64,
}

pub(super) struct InterpreterLayout {
    /// The address of `AbstractInterpreter::_code`.
    pub queue: u64,
    pub buffer: Field,
    pub begin: Field,
    pub end: Field,
    pub codelet_size: Field,
    pub codelet_description: Field,
    pub codelet_bytecode: Field,
}

impl Layout {
    pub fn new(arch: Arch, version: u64, tables: &Tables<'_>) -> Option<Self> {
        Some(Self {
            conventions: Conventions::new(arch, version),
            number_excess: u8::from(version >= 20),
            call_stub_return: tables.address(CALL_STUB_RETURN)?,
            heaps: HeapLayout {
                list: tables.address("CodeCache::_heaps")?,
                list_len: tables.either("GenericGrowableArray::_len", "GrowableArrayBase::_len")?,
                list_data: tables.field("GrowableArray<int>::_data")?,
                memory: tables.offset("CodeHeap::_memory")?,
                segment_map: tables.offset("CodeHeap::_segmap")?,
                space_start: tables.field("VirtualSpace::_low_boundary")?,
                space_end: tables.field("VirtualSpace::_high_boundary")?,
                segment_shift: tables.field("CodeHeap::_log2_segment_size")?,
                block_bytes: tables.size_of("HeapBlock")?,
                block_is_used: tables.field("HeapBlock::Header::_used")?,
            },
            blob: BlobLayout {
                header_bytes: tables.size_of("nmethod")?,
                name: tables.field("CodeBlob::_name")?,
                size: tables.field("CodeBlob::_size")?,
                frame_words: tables.field("CodeBlob::_frame_size")?,
                code_start: Place::new(tables, "CodeBlob::_code_begin", "CodeBlob::_code_offset")?,
                code_end: Place::new(tables, "CodeBlob::_code_end", "CodeBlob::_data_offset")?,
            },
            compiled: CompiledLayout::new(tables)?,
            method: MethodLayout::new(tables)?,
            interpreter: InterpreterLayout::new(tables)?,
        })
    }
}

impl CompiledLayout {
    fn new(tables: &Tables<'_>) -> Option<Self> {
        let handler = |name: &str| {
            Place::new(tables, &format!("CompiledMethod::_{name}_begin"), &format!("nmethod::_{name}_offset"))
        };
        Some(Self {
            method: tables.either("CompiledMethod::_method", "nmethod::_method")?,
            compile_id: tables.field("nmethod::_compile_id")?,
            verified_entry: Place::new(
                tables,
                "nmethod::_verified_entry_point",
                "nmethod::_verified_entry_offset",
            )?,
            stubs: tables.field("nmethod::_stub_offset")?,
            exception_handler: tables.field("nmethod::_exception_offset")?,
            deopt_handlers: [handler("deopt_handler")?, handler("deopt_mh_handler")?],
            original_pc: tables.field("nmethod::_orig_pc_offset")?,
            debug: DebugLayout::new(tables)?,
            pc_desc_bytes: tables.size_of("PcDesc").filter(|&size| size > 0)? as usize,
            pc_desc_pc: tables.field("PcDesc::_pc_offset")?,
            pc_desc_scope: tables.field("PcDesc::_scope_decode_offset")?,
            oop_maps: tables.field("CodeBlob::_oop_maps")?,
            oop_map_count: tables.field("ImmutableOopMapSet::_count")?,
            oop_map_set_bytes: tables.size_of("ImmutableOopMapSet")?,
            oop_map_pair_bytes: tables.size_of("ImmutableOopMapPair").filter(|&size| size > 0)?,
            oop_map_pc: tables.field("ImmutableOopMapPair::_pc_offset")?,
        })
    }
}

impl DebugLayout {
    fn new(tables: &Tables<'_>) -> Option<Self> {
        let (pcs, metadata) =
            (tables.field("nmethod::_scopes_pcs_offset")?, tables.field("nmethod::_metadata_offset"));
        let Some(data) = tables.field("nmethod::_immutable_data") else {
            return Some(Self::InBlob {
                metadata: metadata?,
                scopes: tables.field("CompiledMethod::_scopes_data_begin")?,
                pcs,
                pcs_end: tables.field("nmethod::_dependencies_offset")?,
            });
        };
        let metadata = match tables.field("CodeBlob::_mutable_data") {
            Some(data) => MetadataLayout::Apart {
                data,
                data_size: tables.field("CodeBlob::_mutable_data_size")?,
                relocations_size: tables.field("CodeBlob::_relocation_size")?,
            },
            None => MetadataLayout::AfterCode(metadata?),
        };
        Some(Self::Apart {
            data,
            data_size: tables.field("nmethod::_immutable_data_size")?,
            pcs,
            scopes: tables.field("nmethod::_scopes_data_offset")?,
            metadata,
        })
    }
}

impl MethodLayout {
    fn new(tables: &Tables<'_>) -> Option<Self> {
        Some(Self {
            const_method: tables.field("Method::_constMethod")?,
            const_method_bytes: tables.size_of("ConstMethod")?,
            const_method_words: tables.field("ConstMethod::_constMethod_size")?,
            flags: tables.either("ConstMethod::_flags", "ConstMethod::_flags._flags")?,
            pool: tables.field("ConstMethod::_constants")?,
            code_size: tables.field("ConstMethod::_code_size")?,
            name_index: tables.field("ConstMethod::_name_index")?,
            pool_bytes: tables.size_of("ConstantPool")?,
            pool_holder: tables.field("ConstantPool::_pool_holder")?,
            source_index_in_class: tables.field("InstanceKlass::_source_file_name_index"),
            source_index_in_pool: tables.field("ConstantPool::_source_file_name_index"),
            class_name: tables.field("Klass::_name")?,
            symbol_len: tables.field("Symbol::_length").or_else(|| {
                // JDK 12 to 14 have it in the upper half of a word.
                Some(Field { offset: tables.offset("Symbol::_length_and_refcount")? + 2, size: 2 })
            })?,
            symbol_body: tables.offset("Symbol::_body")?,
        })
    }
}

impl InterpreterLayout {
    fn new(tables: &Tables<'_>) -> Option<Self> {
        Some(Self {
            queue: tables.address("AbstractInterpreter::_code")?,
            buffer: tables.field("StubQueue::_stub_buffer")?,
            begin: tables.field("StubQueue::_queue_begin")?,
            end: tables.field("StubQueue::_queue_end")?,
            codelet_size: tables.field("InterpreterCodelet::_size")?,
            codelet_description: tables.field("InterpreterCodelet::_description")?,
            codelet_bytecode: Field { offset: tables.offset("InterpreterCodelet::_bytecode")?, size: 4 },
        })
    }
}
