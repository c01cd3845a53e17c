//! The blocks of a file: a header with checksums, and a packed payload.

use crate::MAX_PAYLOAD;
use bytes::Bytes;
use std::io::{self, Read, Write};
use zstd::stream::{raw, zio};

/// The magic, then the payload's length, the payload's checksum and the checksum of these 16 bytes.
pub(crate) const HEADER_SIZE: usize = 20;
/// How the magics of all kinds begin.
const MAGIC_START: &[u8] = b"\x89CAL";
const COMPRESSION_LEVEL: i32 = 3;
/// A chunk at least this long gets a zstd block, and so a Huffman code, of its own.
const MIN_OWN_CODE: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockKind {
    Segment,
    Totals,
    Functions,
    Index,
}

impl BlockKind {
    fn magic(self) -> &'static [u8; 8] {
        match self {
            Self::Segment => b"\x89CALSEG\n",
            Self::Totals => b"\x89CALTOT\n",
            Self::Functions => b"\x89CALFUN\n",
            Self::Index => b"\x89CALIDX\n",
        }
    }
}

/// A block whose checksums are right.
#[derive(Clone)]
pub(crate) struct Block {
    pub kind: BlockKind,
    /// The header and the packed payload.
    pub bytes: Bytes,
}

impl Block {
    /// The bytes of the header that its last word is the checksum of. They stand for the whole block.
    pub fn identity(&self) -> &[u8] {
        &self.bytes[..16]
    }

    pub fn unpack(&self) -> Option<Vec<u8>> {
        let packed = &self.bytes[HEADER_SIZE..];
        // Calor states the size, which allows unpacking straight into the result. Untouched pages cost nothing.
        if let Ok(Some(size)) = zstd::zstd_safe::get_frame_content_size(packed)
            && size <= MAX_PAYLOAD as u64
            && let Ok(payload) = zstd::bulk::decompress(packed, size as usize)
        {
            return Some(payload);
        }
        let mut payload = Vec::new();
        let decoder = zstd::Decoder::with_buffer(packed).ok()?;
        decoder.take(MAX_PAYLOAD as u64 + 1).read_to_end(&mut payload).ok()?;
        (payload.len() <= MAX_PAYLOAD).then_some(payload)
    }
}

/// Makes blocks, and keeps zstd's memory from one to the next.
pub(crate) struct Packer(zstd::zstd_safe::CCtx<'static>);

impl Packer {
    pub fn new() -> Self {
        Self(zstd::zstd_safe::CCtx::create())
    }

    /// `None` if the chunks are over the limit of a block.
    pub fn pack(&mut self, kind: BlockKind, chunks: &[Vec<u8>]) -> io::Result<Option<Block>> {
        let size: usize = chunks.iter().map(Vec::len).sum();
        if size > MAX_PAYLOAD {
            return Ok(None);
        }
        let mut encoder = raw::Encoder::with_context(&mut self.0);
        encoder.set_parameter(raw::CParameter::CompressionLevel(COMPRESSION_LEVEL))?;
        encoder.set_pledged_src_size(Some(size as u64))?;
        let mut writer = zio::Writer::new(vec![0; HEADER_SIZE], encoder);
        for chunk in chunks {
            if chunk.len() >= MIN_OWN_CODE {
                writer.flush()?;
            }
            writer.write_all(chunk)?;
        }
        writer.finish()?;
        let (mut bytes, _) = writer.into_inner();

        let (header, payload) = bytes.split_at_mut(HEADER_SIZE);
        header[..8].copy_from_slice(kind.magic());
        header[8..12].copy_from_slice(&(payload.len() as u32).to_le_bytes());
        header[12..16].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
        let checksum = crc32fast::hash(&header[..16]);
        header[16..].copy_from_slice(&checksum.to_le_bytes());
        Ok(Some(Block { kind, bytes: bytes.into() }))
    }
}

struct Header {
    kind: BlockKind,
    payload_size: usize,
    payload_checksum: u32,
}

impl Header {
    /// The header that `bytes` start with, if it is intact.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let header: &[u8; HEADER_SIZE] = bytes.first_chunk()?;
        let word = |at: usize| u32::from_le_bytes(header.as_chunks().0[at / 4]);
        let kinds = [BlockKind::Segment, BlockKind::Totals, BlockKind::Functions, BlockKind::Index];
        let kind = kinds.into_iter().find(|kind| header.starts_with(kind.magic()))?;
        if word(16) != crc32fast::hash(&header[..16]) {
            return None;
        }
        Some(Self { kind, payload_size: word(8) as usize, payload_checksum: word(12) })
    }

    /// The size of the block that `bytes` start with, if its payload is there and intact.
    fn check(&self, bytes: &[u8]) -> Option<usize> {
        let payload = bytes.get(HEADER_SIZE..)?.get(..self.payload_size)?;
        (crc32fast::hash(payload) == self.payload_checksum).then_some(HEADER_SIZE + payload.len())
    }
}

/// The distance to the next intact header after the first byte, or to the end.
fn next_header(bytes: &[u8]) -> usize {
    let mut candidates = memchr::memmem::find_iter(&bytes[1..], MAGIC_START).map(|at| at + 1);
    candidates.find(|&at| Header::parse(&bytes[at..]).is_some()).unwrap_or(bytes.len())
}

/// The intact blocks of a file, and what lies between them.
#[derive(Clone, Default)]
pub(crate) struct Blocks {
    pub intact: Vec<Block>,
    /// The bytes that are in no intact block, and may have held samples.
    pub skipped_bytes: usize,
    /// The bytes of damaged totals or a damaged index, with no segment after them.
    pub skipped_trailer_bytes: usize,
}

impl Blocks {
    /// Checks every checksum in `bytes`, which are a file without its header.
    pub fn find(mut bytes: Bytes) -> Self {
        let mut blocks = Self::default();
        while !bytes.is_empty() {
            let header = Header::parse(&bytes);
            let kind = header.as_ref().map_or(BlockKind::Segment, |header| header.kind);
            if kind == BlockKind::Segment {
                blocks.skipped_bytes += std::mem::take(&mut blocks.skipped_trailer_bytes);
            }
            // After any damage a block must end before the next header. A file of false blocks that overlap
            // would otherwise be summed over and over.
            let room = if blocks.are_whole() { bytes.len() } else { next_header(&bytes) };
            if let Some(size) = header.and_then(|header| header.check(&bytes[..room])) {
                blocks.intact.push(Block { kind, bytes: bytes.split_to(size) });
                continue;
            }
            let skipped = bytes.split_to(next_header(&bytes)).len();
            match kind {
                BlockKind::Segment => blocks.skipped_bytes += skipped,
                BlockKind::Totals | BlockKind::Functions | BlockKind::Index => {
                    blocks.skipped_trailer_bytes += skipped
                }
            }
        }
        blocks
    }

    pub fn are_whole(&self) -> bool {
        self.skipped_bytes == 0 && self.skipped_trailer_bytes == 0
    }

    pub fn of_kind(&self, kind: BlockKind) -> Vec<Block> {
        self.intact.iter().filter(|block| block.kind == kind).cloned().collect()
    }
}
