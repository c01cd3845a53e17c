//! Appends segments to a file.

use crate::{FILE_MAGIC, MAX_SEGMENT, SEGMENT_HEADER, SEGMENT_MAGIC, VERSION, encode};
use calor_profile::Profile;
use std::io::{self, Write};
use zstd::stream::{raw, zio};

const COMPRESSION_LEVEL: i32 = 3;
/// A column at least this long gets a zstd block, and so a Huffman code, of its own.
const OWN_BLOCK: usize = 400;

/// Writes a `.calor` file, a segment at a time.
pub struct Writer<W> {
    out: W,
    compressor: zstd::zstd_safe::CCtx<'static>,
}

impl<W: Write> Writer<W> {
    /// Starts a file.
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&[&FILE_MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(Self { out, compressor: zstd::zstd_safe::CCtx::create() })
    }

    /// Appends `profile`, whose frames must be named, as one segment, and hands it to the system.
    pub fn append(&mut self, profile: &Profile) -> io::Result<()> {
        let chunks: Result<Vec<_>, _> = encode::chunks(profile)?.iter().map(postcard::to_stdvec).collect();
        let chunks = chunks.map_err(io::Error::other)?;
        let size: usize = chunks.iter().map(Vec::len).sum();
        if size > MAX_SEGMENT {
            return Err(io::Error::other(format!("a segment is over the limit of {} MB", MAX_SEGMENT >> 20)));
        }

        let mut encoder = raw::Encoder::with_context(&mut self.compressor);
        encoder.set_parameter(raw::CParameter::CompressionLevel(COMPRESSION_LEVEL))?;
        encoder.set_pledged_src_size(Some(size as u64))?;
        let mut packer = zio::Writer::new(vec![0; SEGMENT_HEADER], encoder);
        for chunk in chunks {
            if chunk.len() >= OWN_BLOCK {
                packer.flush()?;
            }
            packer.write_all(&chunk)?;
        }
        packer.finish()?;
        let (mut segment, _) = packer.into_inner();

        let (header, payload) = segment.split_at_mut(SEGMENT_HEADER);
        header[..8].copy_from_slice(SEGMENT_MAGIC);
        header[8..12].copy_from_slice(&(payload.len() as u32).to_le_bytes());
        header[12..16].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
        let checksum = crc32fast::hash(&header[..16]);
        header[16..].copy_from_slice(&checksum.to_le_bytes());
        self.out.write_all(&segment)?;
        self.out.flush()
    }

    /// The file.
    pub fn into_inner(self) -> W {
        self.out
    }
}
