//! Sandboxes a process and its descendants with Landlock. Other operating systems are not supported
//! yet.

use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

/// `orch confine FILE PROGRAM…` runs a program in the sandbox that FILE describes.
pub const SUBCOMMAND: &str = "confine";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sandbox {
    /// Paths with write access. All other paths are read-only.
    pub writable: Vec<PathBuf>,
    /// Paths without read access, unless they are inside a `writable` directory.
    pub hidden: Vec<PathBuf>,
}

impl Sandbox {
    pub const UNAVAILABLE_MESSAGE: &str =
        "this machine has no sandbox (requires Landlock, in Linux 5.19 or later)";

    pub fn is_available() -> bool {
        std::thread::spawn(|| Self::default().restrict_current_thread().is_ok())
            .join()
            .unwrap_or(false)
    }

    /// Irreversibly applies the sandbox to the calling thread and the processes that it spawns.
    #[cfg(target_os = "linux")]
    pub fn restrict_current_thread(&self) -> Result<()> {
        use landlock::{
            ABI, AccessFs, CompatLevel, Compatible as _, PathBeneath, Ruleset, RulesetAttr as _,
            RulesetCreatedAttr as _, Scope, path_beneath_rules,
        };
        const DEVICES: [&str; 8] = [
            "/dev/null",
            "/dev/zero",
            "/dev/full",
            "/dev/urandom",
            "/dev/tty",
            "/dev/ptmx",
            "/dev/pts",
            "/dev/shm",
        ];

        let access = AccessFs::from_write(ABI::V5) | AccessFs::ReadFile;
        let hidden = self.hidden.iter().filter(|path| path.exists());
        let hidden: Vec<_> = hidden.flat_map(|path| path.canonicalize()).collect();
        let mut rules = Ruleset::default()
            // Require ABI v2: earlier versions deny all renames across directories.
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_write(ABI::V2))?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(access)?
            .scope(Scope::Signal)?
            .create()?;
        grant_all_except(Path::new("/"), &hidden, &mut |readable| {
            (&mut rules).add_rule(PathBeneath::new(readable, AccessFs::ReadFile)).map(drop)
        })?;
        rules
            .add_rules(path_beneath_rules(DEVICES, access))?
            .add_rules(path_beneath_rules(&self.writable, access))?
            .restrict_self()?;
        Ok(drop_privileges()?)
    }

    #[cfg(not(target_os = "linux"))]
    pub fn restrict_current_thread(&self) -> Result<()> {
        anyhow::bail!("orch has no sandbox for this operating system ({})", std::env::consts::OS)
    }
}

/// Drops all capabilities except those that root needs to install packages and build. The others
/// would allow reading orch's environment or escaping the sandbox.
#[cfg(target_os = "linux")]
fn drop_privileges() -> std::io::Result<()> {
    use rustix::thread::{CapabilitySet as Set, capabilities, set_capabilities};
    let retained_capabilities = Set::CHOWN
        | Set::DAC_OVERRIDE
        | Set::FOWNER
        | Set::FSETID
        | Set::SETUID
        | Set::SETGID
        | Set::NET_BIND_SERVICE;
    let mut sets = capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        *set &= retained_capabilities;
    }
    Ok(set_capabilities(None, sets)?)
}

/// Calls `grant` on the minimal set of paths that covers `directory` except `hidden`, since
/// Landlock has no deny rules.
#[cfg(target_os = "linux")]
fn grant_all_except<E>(
    directory: &Path,
    hidden: &[PathBuf],
    grant: &mut impl FnMut(std::os::fd::OwnedFd) -> Result<(), E>,
) -> Result<(), E> {
    use rustix::fs::{Mode, OFlags, openat};
    let (Ok(entries), Ok(directory_handle)) =
        (fs_err::read_dir(directory), fs_err::File::open(directory))
    else {
        return Ok(());
    };
    let hidden_descendants: Vec<&Path> =
        hidden.iter().flat_map(|path| path.strip_prefix(directory)).collect();
    // Skip symlinks: they need no rule, and a rule would grant access to the target.
    for entry in entries
        .flatten()
        .filter(|candidate| candidate.file_type().is_ok_and(|kind| !kind.is_symlink()))
    {
        let name = entry.file_name();
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        if !hidden_descendants.iter().any(|hidden_path| hidden_path.starts_with(&name)) {
            openat(&directory_handle, &name, flags, Mode::empty()).map_or(Ok(()), &mut *grant)?;
        } else if !hidden_descendants.contains(&Path::new(&name)) {
            grant_all_except(&entry.path(), hidden, grant)?;
        }
    }
    Ok(())
}

/// Enters the sandbox serialised in `file` and executes `argv`. Returns only on failure.
pub fn exec_in_sandbox(file: &Path, argv: &[String]) -> Result<!> {
    let sandbox: Sandbox = serde_json::from_slice(&fs_err::read(file)?)
        .with_context(|| format!("cannot parse the sandbox specification {}", file.display()))?;
    sandbox.restrict_current_thread()?;
    let (program, args) = argv.split_first().context("no program to run: `argv` is empty")?;
    Err(std::process::Command::new(program).args(args).exec())
        .with_context(|| format!("cannot run `{program}`"))
}
