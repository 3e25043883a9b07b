//! Operating-system-specific code: process spawning, timeouts and the sandbox.
//!
//! A program that may not terminate runs under a [`supervisor`], a small `orch` process that kills
//! the whole process tree when the program exits, on cancellation, or when orch is killed.

pub mod confinement;
mod output;
mod process;
pub mod supervisor;

pub use confinement::Sandbox;
pub use output::strip_ansi_codes;
pub use process::{LivenessDeadline, Process, ProcessExit, ProcessOutput};
pub use supervisor::PipedSecret;
