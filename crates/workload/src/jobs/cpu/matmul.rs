//! `cpu/matmul`: a tiled matrix product. The work is uniform and does not allocate, so any
//! difference is due to the scheduler.

use super::kernel::{Kernel, declare_grain};
use crate::jobs::roots::{self, ROOTS};
use crate::{About, Case, Category, Job, Plan, Proof, Result, Workers, mix};

const MATRIX_SIZE: usize = 256;
/// The approximate time to compute one entry of the product.
const NANOSECONDS_PER_ENTRY: u64 = 40;

/// The job `cpu/matmul`.
pub struct Matmul {
    left: Vec<f32>,
    /// Transposed, so that both factors are read along rows.
    right: Vec<f32>,
    /// The number of product entries per task: a power of two, so that tiles fit exactly.
    tile_entries: usize,
}

/// Generates a matrix of small integers, which keep every sum exact in `f32`.
fn generate_matrix(seed: u64) -> Vec<f32> {
    let entry = |index| (mix(seed.wrapping_add(index)) % 16) as f32;
    (0..(MATRIX_SIZE * MATRIX_SIZE) as u64).map(entry).collect()
}

fn generate_factors(case: &Case) -> (Vec<f32>, Vec<f32>) {
    (generate_matrix(case.seed), generate_matrix(mix(case.seed)))
}

fn count_tile_entries(case: &Case) -> usize {
    let entries = (case.params.number("grain") / NANOSECONDS_PER_ENTRY) as f64;
    (1 << entries.log2().round() as u32).min(MATRIX_SIZE * MATRIX_SIZE)
}

/// Returns the number of products per batch. A batch has at least eight tasks, so that coarse tasks
/// can also be distributed over the workers.
fn count_products(tile_entries: usize) -> usize {
    (8 * tile_entries).div_ceil(MATRIX_SIZE * MATRIX_SIZE)
}

fn count_chunks(tile_entries: usize) -> usize {
    count_products(tile_entries) * MATRIX_SIZE * MATRIX_SIZE / tile_entries
}

fn compute_weight(index: usize) -> u64 {
    index as u64 + 1
}

impl Job for Matmul {
    const ABOUT: About = About {
        name: "cpu/matmul",
        measures: "The runtime's overhead on uniform work, and whether it scales. Each root \
                   multiplies two 256 by 256 matrices, with one task per tile of the product.",
        leaves_out: "Non-uniform work, allocation and waiting. The matrices fit in the CPU cache.",
        operation: "tile",
        workers: Workers::Scaling,
        params: &[declare_grain("100us"), ROOTS],
    };
    const CATEGORY: Option<Category> = Some(Category::Cpu);

    const REVISION: u32 = 2;

    fn new(case: &Case) -> Result<Self> {
        let (left, right) = generate_factors(case);
        let tile_entries = count_tile_entries(case);
        Ok(Self {
            left,
            right,
            tile_entries,
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(roots::create_plan(
            case,
            count_chunks(count_tile_entries(case)) as u64,
        ))
    }

    /// The weighted sum of a product follows from weighted sums of its factors, so this check
    /// shares no code with the kernel.
    fn expected(case: &Case) -> Proof {
        let (left, right) = generate_factors(case);
        let sum_column = |matrix: &[f32], column: usize| -> u64 {
            let entry = |row| compute_weight(row) * matrix[row * MATRIX_SIZE + column] as u64;
            (0..MATRIX_SIZE).map(entry).sum()
        };
        let sum: u64 = (0..MATRIX_SIZE)
            .map(|index| sum_column(&left, index) * sum_column(&right, index))
            .sum();
        let tile_entries = count_tile_entries(case);
        roots::scale_proof(
            case,
            Proof::new(
                count_chunks(tile_entries) as u64,
                sum * count_products(tile_entries) as u64,
            ),
        )
    }
}

impl Kernel for Matmul {
    fn list_chunks(&self, _root_index: usize) -> Vec<usize> {
        let tiles = 0..MATRIX_SIZE * MATRIX_SIZE / self.tile_entries;
        tiles
            .cycle()
            .take(count_chunks(self.tile_entries))
            .collect()
    }

    fn compute_chunk(&self, chunk: usize) -> u64 {
        let height = 1 << (self.tile_entries.ilog2() / 2);
        let width = self.tile_entries / height;
        let (top, left) = (
            chunk / (MATRIX_SIZE / width) * height,
            chunk % (MATRIX_SIZE / width) * width,
        );
        let mut sum = 0;
        for row in top..top + height {
            for column in left..left + width {
                let entry = compute_dot_product(
                    &self.left[row * MATRIX_SIZE..],
                    &self.right[column * MATRIX_SIZE..],
                );
                sum += entry as u64 * compute_weight(row) * compute_weight(column);
            }
        }
        sum
    }
}

/// Accumulates in 16 independent lanes, which the compiler vectorises.
fn compute_dot_product(left: &[f32], right: &[f32]) -> f32 {
    let mut lanes = [0.0; 16];
    let [left, right] = [left, right].map(|vector| vector[..MATRIX_SIZE].as_chunks::<16>().0);
    for (left, right) in left.iter().zip(right) {
        for ((lane, left), right) in lanes.iter_mut().zip(left).zip(right) {
            *lane += left * right;
        }
    }
    lanes.iter().sum()
}
