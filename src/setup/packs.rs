//! The rule packs embedded in the binary. `orch init` copies a pack into the repository, where it
//! can be edited.

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum RulePack {
    /// Rust simulations that must give the same result on every machine
    Determinism,
    /// Private keys, tokens and passwords
    Secrets,
    /// Leftover conflict markers, and skipped or focused tests
    Hygiene,
}

impl RulePack {
    pub fn path(self) -> &'static str {
        match self {
            Self::Determinism => ".orch/rules/determinism.toml",
            Self::Secrets => ".orch/rules/secrets.toml",
            Self::Hygiene => ".orch/rules/hygiene.toml",
        }
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::Determinism => include_str!("../../rules/determinism.toml"),
            Self::Secrets => include_str!("../../rules/secrets.toml"),
            Self::Hygiene => include_str!("../../rules/hygiene.toml"),
        }
    }

    /// Returns the manual step needed to adapt the pack to a repository, if any.
    pub fn format_setup_hint(self) -> Option<String> {
        matches!(self, Self::Determinism).then(|| {
            format!(
                "adjust `paths` in {} to your simulation: by default it matches all Rust code",
                self.path()
            )
        })
    }
}
