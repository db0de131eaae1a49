//! Command output and exit codes. Results go to stdout and everything else to stderr, so that a
//! result can be piped.

use std::io::{self, Write};
use std::panic;
use std::process::{self, ExitCode};

use anyhow::Result;
use runoff_harness::interrupt;
use runoff_workload::UndeclaredParam;

const WRAP_COLUMNS: usize = 100;
const INVALID_INPUT_EXIT_CODE: u8 = 2;

/// Runs `command`, prints its error if it fails, and returns the process's exit code.
pub fn report_errors(command: impl FnOnce() -> Result<ExitCode>) -> ExitCode {
    install_panic_hook();
    command().unwrap_or_else(|error| {
        print_stderr(&format!("error: {error:#}"));
        match error.is::<interrupt::Interrupted>() {
            true => interrupt::EXIT_CODE.into(),
            false => INVALID_INPUT_EXIT_CODE.into(),
        }
    })
}

/// Reports a job's read of an undeclared parameter as invalid input, not as a panic.
fn install_panic_hook() {
    let previous_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic_info| {
        match panic_info.payload().downcast_ref::<UndeclaredParam>() {
            Some(error) => {
                print_stderr(&format!("error: {error}"));
                process::exit(INVALID_INPUT_EXIT_CODE.into())
            }
            None => previous_hook(panic_info),
        }
    }));
}

/// Prints the complete result of a successful command.
pub fn print_result(text: &str) -> Result<ExitCode> {
    print_stdout(text).map(|()| ExitCode::SUCCESS)
}

/// Prints part of a result. A broken pipe, as after `| head`, is not an error.
pub fn print_stdout(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Prints a diagnostic line. Write errors are ignored, so that a closed terminal does not end the run.
pub fn print_stderr(text: &str) {
    writeln!(io::stderr(), "{text}").ok();
}

/// Wraps `text` to [`WRAP_COLUMNS`], and ends it with a newline.
pub fn wrap_paragraph(text: &str, initial_indent: &str, subsequent_indent: &str) -> String {
    let options = textwrap::Options::new(WRAP_COLUMNS)
        .initial_indent(initial_indent)
        .subsequent_indent(subsequent_indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(text, options) + "\n"
}
