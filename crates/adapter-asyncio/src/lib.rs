//! Python's asyncio, as an external program that implements the trial protocol.

/// The command that starts the adapter. It embeds the script, so an installed runoff needs no other files.
pub const COMMAND: [&str; 4] = ["python3", "-I", "-c", include_str!("adapter.py")];
