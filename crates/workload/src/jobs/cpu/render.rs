//! `cpu/render`: rendering the rows of a fractal. Their cost varies widely, so it shows the benefit
//! of work stealing.

use super::kernel::{Kernel, declare_grain};
use crate::jobs::roots::{self, ROOTS, count_active_roots};
use crate::{About, Case, Category, Job, Kind, Param, Plan, Proof, Result, Workers};

const ROWS_PER_ROOT: usize = 48;
const MAX_ITERATIONS: u64 = 200;
/// The approximate mean time to render one pixel.
const NANOSECONDS_PER_PIXEL: usize = 180;

/// The job `cpu/render`.
pub struct Render {
    width: usize,
    root_count: usize,
    interleaved: bool,
}

impl Render {
    fn from_case(case: &Case) -> Self {
        Self {
            width: case.params.size("grain") / NANOSECONDS_PER_PIXEL,
            root_count: count_active_roots(case),
            interleaved: case.params.word("deal") == "interleaved",
        }
    }

    fn count_rows(&self) -> usize {
        ROWS_PER_ROOT * self.root_count
    }
}

impl Job for Render {
    const ABOUT: About = About {
        name: "cpu/render",
        measures: "The benefit of work stealing. Each task renders one row of the Mandelbrot set, \
                   and rows near the axis cost many times more than others. With deal=blocks, the \
                   last root gets most of the work.",
        leaves_out: "The cost of moving data between cores: a row has no input.",
        operation: "row",
        workers: Workers::Scaling,
        params: &[
            declare_grain("50us"),
            Param::new(
                "deal",
                Kind::Choice(&["blocks", "interleaved"]),
                "blocks",
                "how rows are assigned to the roots",
            ),
            ROOTS,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::Cpu);

    const REVISION: u32 = 2;

    fn new(case: &Case) -> Result<Self> {
        Ok(Self::from_case(case))
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(roots::create_plan(case, ROWS_PER_ROOT as u64))
    }

    fn expected(case: &Case) -> Proof {
        let image = Self::from_case(case);
        Proof::of((0..image.count_rows()).map(|row| image.compute_chunk(row)))
    }
}

impl Kernel for Render {
    fn list_chunks(&self, root_index: usize) -> Vec<usize> {
        let row = |index| match self.interleaved {
            true => index * self.root_count + root_index,
            false => root_index * ROWS_PER_ROOT + index,
        };
        (0..ROWS_PER_ROOT).map(row).collect()
    }

    fn compute_chunk(&self, row: usize) -> u64 {
        let y = 1.2 * (1.0 - (row as f64 + 0.5) / self.count_rows() as f64);
        let x = |column| 2.5 * (column as f64 + 0.5) / self.width as f64 - 2.0;
        let iterations: u64 = (0..self.width)
            .map(|column| count_escape_iterations(x(column), y))
            .sum();
        iterations * (row as u64 + 1)
    }
}

/// Counts the iterations until the orbit of `(x, y)` leaves the circle of radius 2.
fn count_escape_iterations(x: f64, y: f64) -> u64 {
    let (mut real, mut imaginary, mut iterations) = (x, y, 0);
    while iterations < MAX_ITERATIONS && real * real + imaginary * imaginary <= 4.0 {
        (real, imaginary) = (
            real * real - imaginary * imaginary + x,
            2.0 * real * imaginary + y,
        );
        iterations += 1;
    }
    iterations
}
