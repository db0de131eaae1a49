//! `cpu/convert`: colour space conversion of image tiles. Tiles can be very small, so it shows the
//! task size at which overhead exceeds the work.

use super::kernel::{Kernel, declare_grain};
use crate::jobs::roots::{self, ROOTS};
use crate::{About, Case, Category, Job, Plan, Proof, Result, Workers, mix};

/// The approximate number of pixels in the image.
const IMAGE_PIXELS: usize = 1 << 18;
const MIN_TILES: usize = 8;
/// The approximate time to convert one pixel.
const NANOSECONDS_PER_PIXEL: usize = 2;
/// The number of pixels that are converted into a stack buffer at a time.
const BUFFER_PIXELS: usize = 64;

/// The job `cpu/convert`.
pub struct Convert {
    image: Vec<[u8; 3]>,
    tile_pixels: usize,
}

fn count_tile_pixels(case: &Case) -> usize {
    (case.params.size("grain") / NANOSECONDS_PER_PIXEL).next_multiple_of(BUFFER_PIXELS)
}

fn count_tiles(case: &Case) -> usize {
    (IMAGE_PIXELS / count_tile_pixels(case)).max(MIN_TILES)
}

fn generate_image(case: &Case) -> impl Iterator<Item = [u8; 3]> {
    (0..count_tile_pixels(case) * count_tiles(case)).map(|index| {
        let [red, green, blue, ..] = mix(case.seed ^ index as u64).to_le_bytes();
        [red, green, blue]
    })
}

/// Converts an RGB `pixel` to full-range YCbCr (BT.601), in 8-bit fixed point.
fn convert_to_ycbcr(pixel: [u8; 3]) -> [u8; 3] {
    let [red, green, blue] = pixel.map(i32::from);
    let luma = 77 * red + 150 * green + 29 * blue;
    let blue_chroma = 32_768 - 43 * red - 85 * green + 128 * blue;
    let red_chroma = 32_768 + 128 * red - 107 * green - 21 * blue;
    [luma, blue_chroma, red_chroma].map(|value| (value >> 8) as u8)
}

fn sum_channels(pixels: &[[u8; 3]]) -> u64 {
    pixels
        .as_flattened()
        .iter()
        .map(|&value| u32::from(value))
        .sum::<u32>()
        .into()
}

impl Job for Convert {
    const ABOUT: About = About {
        name: "cpu/convert",
        measures: "How small tasks can be before their overhead dominates. Each task converts one \
                   tile of an image from RGB to YCbCr.",
        leaves_out: "Storing the result, which is summed and dropped.",
        operation: "tile",
        workers: Workers::Scaling,
        params: &[declare_grain("2us"), ROOTS],
    };
    const CATEGORY: Option<Category> = Some(Category::Cpu);

    const REVISION: u32 = 2;

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            image: generate_image(case).collect(),
            tile_pixels: count_tile_pixels(case),
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(roots::create_plan(case, count_tiles(case) as u64))
    }

    fn expected(case: &Case) -> Proof {
        let sum = generate_image(case)
            .map(|pixel| sum_channels(&[convert_to_ycbcr(pixel)]))
            .sum();
        roots::scale_proof(case, Proof::new(count_tiles(case) as u64, sum))
    }
}

impl Kernel for Convert {
    fn list_chunks(&self, _root_index: usize) -> Vec<usize> {
        (0..self.image.len() / self.tile_pixels).collect()
    }

    fn compute_chunk(&self, chunk: usize) -> u64 {
        let (groups, _) =
            self.image[chunk * self.tile_pixels..][..self.tile_pixels].as_chunks::<BUFFER_PIXELS>();
        groups
            .iter()
            .map(|group| sum_channels(&std::hint::black_box(group.map(convert_to_ycbcr))))
            .sum()
    }
}
