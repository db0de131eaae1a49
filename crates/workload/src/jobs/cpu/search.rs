//! `cpu/search`: substring search in a large corpus. It shows whether the runtime matters when the
//! work is memory-bound.

use memchr::memmem::Finder;
use memmap2::MmapMut;

use super::kernel::{Kernel, declare_grain, generate_text};
use crate::jobs::roots::{self, ROOTS, count_active_roots};
use crate::jobs::timing::estimate_copy_time;
use crate::{About, Case, Category, Job, Kind, Param, Plan, Proof, Result, Workers, mix, sys};

/// The page size of the corpus. Each page contains `NEEDLE` once.
const PAGE_BYTES: usize = 4096;
const NEEDLE: &[u8] = b"Zebra crossing";
/// The approximate time to search one page.
const NANOSECONDS_PER_PAGE: usize = 250;

/// The job `cpu/search`.
pub struct Search {
    corpus: MmapMut,
    finder: Finder<'static>,
    /// The number of bytes that one task searches.
    chunk_bytes: usize,
    root_count: usize,
}

fn count_pages(case: &Case) -> usize {
    case.params.size("corpus") / PAGE_BYTES
}

fn count_pages_per_chunk(case: &Case) -> usize {
    case.params.size("grain") / NANOSECONDS_PER_PAGE
}

fn generate_needle_offsets(case: &Case) -> impl Iterator<Item = usize> {
    let offset_in_page =
        |page: usize| mix(case.seed ^ page as u64) as usize % (PAGE_BYTES - NEEDLE.len());
    (0..count_pages(case)).map(move |page| page * PAGE_BYTES + offset_in_page(page))
}

impl Job for Search {
    const ABOUT: About = About {
        name: "cpu/search",
        measures: "The runtime's overhead on memory-bound work. Each task searches one chunk of a \
                   generated corpus for a phrase.",
        leaves_out: "Reading the corpus from disk. A corpus that fits in the CPU cache is not \
                     memory-bound.",
        operation: "stretch",
        workers: Workers::Scaling,
        params: &[
            declare_grain("100us"),
            Param::new(
                "corpus",
                Kind::Bytes("64KiB", "16GiB"),
                "64MiB",
                "the size of the text that each root searches",
            ),
            ROOTS,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::Cpu);

    const REVISION: u32 = 2;

    fn new(case: &Case) -> Result<Self> {
        let mut corpus = MmapMut::map_anon(count_pages(case) * PAGE_BYTES)?;
        let page = generate_text(case.seed, PAGE_BYTES);
        // Faulting in normal-sized pages would take longer than the whole trial.
        sys::prefer_huge_pages(&corpus);
        for destination in corpus.as_chunks_mut::<PAGE_BYTES>().0 {
            destination.copy_from_slice(&page);
        }
        for offset in generate_needle_offsets(case) {
            corpus[offset..][..NEEDLE.len()].copy_from_slice(NEEDLE);
        }
        Ok(Self {
            corpus,
            finder: Finder::new(NEEDLE),
            chunk_bytes: count_pages_per_chunk(case) * PAGE_BYTES,
            root_count: count_active_roots(case),
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let chunk_count = count_pages(case).div_ceil(count_pages_per_chunk(case));
        let mut plan = roots::create_plan(case, chunk_count as u64);
        plan.needs.memory = case.params.number("corpus");
        // Searching memory is several times faster than filling it.
        Ok(plan.lasting(estimate_copy_time(case.params.number("corpus") / 4)))
    }

    fn expected(case: &Case) -> Proof {
        let chunk_count = count_pages(case).div_ceil(count_pages_per_chunk(case));
        roots::scale_proof(
            case,
            Proof::new(
                chunk_count as u64,
                generate_needle_offsets(case).sum::<usize>() as u64,
            ),
        )
    }
}

impl Kernel for Search {
    /// Roots start at distant offsets, so that none benefits from data that another has just
    /// cached.
    fn list_chunks(&self, root_index: usize) -> Vec<usize> {
        let chunk_count = self.corpus.len().div_ceil(self.chunk_bytes);
        (0..chunk_count)
            .map(|chunk| (chunk + root_index * chunk_count / self.root_count) % chunk_count)
            .collect()
    }

    fn compute_chunk(&self, chunk: usize) -> u64 {
        let start = chunk * self.chunk_bytes;
        let haystack = &self.corpus[start..self.corpus.len().min(start + self.chunk_bytes)];
        self.finder
            .find_iter(haystack)
            .map(|offset| (start + offset) as u64)
            .sum()
    }
}
