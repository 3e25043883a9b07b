//! Repository setup: initialization, hook installation, diagnostics and the demo.

mod ci;
pub mod demo;
mod detect;
pub mod doctor;
mod finding;
pub mod hooks;
mod init;
mod packs;
mod protection;

pub use ci::CiProvider;
pub use finding::{DoctorFinding, FindingStatus};
pub use init::{InitFile, InitOptions, create_topic, init_repository, make_unique_title};
pub use packs::RulePack;
pub use protection::find_protected_trunk;
