//! The files that make a directory a bare git repository. `git init` is not used, since it follows
//! user settings such as a ref format that gix cannot read.

use std::io;
use std::path::Path;

use fs_err as fs;

use super::Checkout;
use super::store::corruption::is_empty_or_zeroed;
use crate::util::fs::{remove_path, write_atomically};

/// Makes the existing empty directory `git_dir` a bare repository with `checkout`'s object format.
pub fn initialize_git_dir(git_dir: &Path, checkout: &Checkout) -> io::Result<()> {
    for directory in ["objects/info", "objects/pack", "refs"] {
        fs::create_dir_all(git_dir.join(directory))?;
    }
    let files = render_metadata(checkout);
    files.into_iter().try_for_each(|(name, content)| fs::write(git_dir.join(name), content))
}

/// Rewrites the empty or zeroed files without which neither git nor gix can open `git_dir`.
pub fn restore_metadata(git_dir: &Path, checkout: &Checkout) -> io::Result<()> {
    for (name, content) in render_metadata(checkout) {
        let path = git_dir.join(name);
        if is_empty_or_zeroed(&path) {
            write_atomically(&path, content.as_bytes())?;
            tracing::warn!("the local file {} was corrupt; rewrote it", path.display());
        }
    }
    // `UserRepo::open_shared_clone` rewrites this file before each use.
    let alternates = git_dir.join("objects/info/alternates");
    if is_empty_or_zeroed(&alternates) {
        remove_path(&alternates)?;
    }
    Ok(())
}

fn render_metadata(checkout: &Checkout) -> [(&'static str, String); 2] {
    [("HEAD", "ref: refs/heads/main\n".to_owned()), ("config", checkout.format_core_config(true))]
}
