//! `cpu/compress`: deflating blocks of text. Unlike in the matrix product, each task allocates, as
//! most real tasks do.

use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec;

use super::kernel::{Kernel, declare_grain, generate_text};
use crate::jobs::roots::{self, ROOTS};
use crate::{About, Case, Category, Job, Plan, Proof, Result, Workers, mix};

/// The target CPU time of a batch. A longer batch would only make every trial more expensive.
const BATCH_NANOSECONDS: usize = 6_400_000;
/// Fewer blocks per batch could not be distributed over the workers.
const MIN_BLOCKS: usize = 8;
const MAX_BLOCKS: usize = 32;
const COMPRESSION_LEVEL: u8 = 6;
/// The approximate time to compress one byte.
const NANOSECONDS_PER_BYTE: usize = 50;

/// The job `cpu/compress`.
pub struct Compress(Vec<Vec<u8>>);

fn count_blocks(case: &Case) -> usize {
    (BATCH_NANOSECONDS / case.params.size("grain")).clamp(MIN_BLOCKS, MAX_BLOCKS)
}

fn generate_blocks(case: &Case) -> Vec<Vec<u8>> {
    let length = case.params.size("grain") / NANOSECONDS_PER_BYTE;
    let corpus = generate_text(case.seed, count_blocks(case) * length);
    corpus.chunks(length).map(<[u8]>::to_vec).collect()
}

fn compute_checksum(compressed: &[u8]) -> u64 {
    mix(compressed.len() as u64) ^ compressed.iter().map(|&byte| u64::from(byte)).sum::<u64>()
}

impl Job for Compress {
    const ABOUT: About = About {
        name: "cpu/compress",
        measures: "The runtime's overhead on uniform work that allocates. Each task deflates one \
                   block of text with miniz_oxide.",
        leaves_out: "Fine-grained tasks: creating the compressor takes several microseconds, \
                     regardless of the block size.",
        operation: "block",
        workers: Workers::Scaling,
        params: &[declare_grain("200us"), ROOTS],
    };
    const CATEGORY: Option<Category> = Some(Category::Cpu);

    const REVISION: u32 = 2;

    fn new(case: &Case) -> Result<Self> {
        Ok(Self(generate_blocks(case)))
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(roots::create_plan(case, count_blocks(case) as u64))
    }

    fn expected(case: &Case) -> Proof {
        let compress_and_verify = |block: Vec<u8>| {
            let compressed = compress_to_vec(&block, COMPRESSION_LEVEL);
            assert_eq!(
                decompress_to_vec(&compressed).ok(),
                Some(block),
                "the compressed block does not decompress to its input"
            );
            compute_checksum(&compressed)
        };
        roots::scale_proof(
            case,
            Proof::of(generate_blocks(case).into_iter().map(compress_and_verify)),
        )
    }
}

impl Kernel for Compress {
    fn list_chunks(&self, _root_index: usize) -> Vec<usize> {
        (0..self.0.len()).collect()
    }

    fn compute_chunk(&self, chunk: usize) -> u64 {
        compute_checksum(&compress_to_vec(&self.0[chunk], COMPRESSION_LEVEL))
    }
}
