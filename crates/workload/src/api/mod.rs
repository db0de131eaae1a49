//! The traits and helpers whose bounds depend on whether tasks must be `Send`. This module is
//! compiled twice, as `send` and as `local`, because stable Rust cannot make that bound
//! conditional.

mod crew;
mod file;
mod net;
mod pooled_file;
mod runtime;
mod server;
mod sync;
mod work;

pub use crew::{Crew, CrewMember};
pub use file::File;
pub use net::{Datagram, Listener, Stream};
pub use pooled_file::PooledFile;
pub use runtime::Runtime;
pub use server::{Inbox, accept_each, accept_each_with, echo, write_logs};
pub use sync::{AsyncChannel, Channel, Duplex, Link, Lock, Receiver, Sender};
pub use work::{Work, entry, entry_started_by};

use super::{MaybeSend, MaybeSync};
