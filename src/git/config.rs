//! Parsed output of `git config --list`.

use std::collections::BTreeSet;

/// The section and name of each multi-valued key whose list an empty value resets.
const RESETTABLE_LISTS: [(&str, &str); 2] = [("credential", "helper"), ("http", "extraheader")];

/// Config entries in git's order. Section and variable names are lowercase.
#[derive(Default)]
pub struct GitConfig(Vec<(String, String)>);

impl GitConfig {
    /// Parses the output of `git config --list -z`.
    pub(super) fn parse(listing: &str) -> Self {
        let entries = listing.split_terminator('\0').map(|entry| {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            (key.to_owned(), value.to_owned())
        });
        Self(entries.collect())
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// Returns the last value of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().rfind(|&(entry_key, _)| entry_key == key).map(|(_, value)| value)
    }

    pub fn get_bool(&self, key: &str) -> Option<bool> {
        Some(gix::config::Boolean::try_from(bstr::BStr::new(self.get(key)?)).ok()?.0)
    }

    /// Returns the entries to append to `base` so that it has the effect of `self`.
    ///
    /// Git reads the entries of a section and name in order, across subsections. An entry is
    /// therefore omitted only while both sequences are equal, and not whenever `base` contains it.
    pub(super) fn compute_overrides<'a>(&'a self, base: &'a Self) -> Vec<(&'a str, &'a str)> {
        let groups: BTreeSet<_> = self.iter().map(|(key, _)| get_section_and_name(key)).collect();
        let mut overrides = Vec::new();
        for group in groups {
            let [expected, base_entries] = [self, base].map(|config| {
                Vec::from_iter(config.iter().filter(|(key, _)| get_section_and_name(key) == group))
            });
            let mut common_count =
                expected.iter().zip(&base_entries).take_while(|(a, b)| a == b).count();
            if common_count < base_entries.len() && RESETTABLE_LISTS.contains(&group) {
                // Without a reset, git would use the remaining entries of `base` twice.
                overrides.extend(base_entries.iter().map(|&(key, _)| (key, "")));
                common_count = 0;
            }
            overrides.extend(&expected[common_count..]);
        }
        overrides
    }

    /// Iterates over the subsection and value of each `<section>.<subsection>.<name>` entry.
    pub fn iter_subsections(
        &self,
        section: &str,
        name: &str,
    ) -> impl Iterator<Item = (&str, &str)> {
        let prefix = format!("{section}.");
        let suffix = format!(".{name}");
        self.iter().filter_map(move |(key, value)| {
            Some((key.strip_prefix(&prefix)?.strip_suffix(&suffix)?, value))
        })
    }
}

/// Splits `section.subsection.name` or `section.name`.
fn get_section_and_name(key: &str) -> (&str, &str) {
    (key.split('.').next().unwrap_or(key), key.rsplit('.').next().unwrap_or(key))
}
