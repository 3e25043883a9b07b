//! Checks that every link target exists and that the README links to every page.

use pulldown_cmark::{Event, Tag};

use super::{DocPage, collect_text, get_project_root};

impl DocPage {
    fn extract_links(&self) -> impl Iterator<Item = String> {
        self.parse_events().filter_map(|event| match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                Some(dest_url.into_string())
            }
            _ => None,
        })
    }

    /// Returns the anchor of each heading, as GitHub and Gitea generate it.
    fn extract_anchors(&self) -> Vec<String> {
        let mut events = self.parse_events();
        let mut anchors = Vec::new();
        while let Some(event) = events.next() {
            if let Event::Start(Tag::Heading { .. }) = event {
                let heading = collect_text(&mut events).to_lowercase().replace(' ', "-");
                anchors.push(heading.replace(|c: char| !c.is_alphanumeric() && c != '-', ""));
            }
        }
        anchors
    }
}

#[test]
fn links_resolve_to_existing_files_and_headings() {
    let mut broken_links = Vec::new();
    for page in DocPage::load_all() {
        for link in page.extract_links().filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = page.path.with_file_name(if file.is_empty() { page.name() } else { file });
            let has_heading =
                || DocPage::load(target.clone()).extract_anchors().contains(&anchor.to_owned());
            if !(target.exists() && (anchor.is_empty() || has_heading())) {
                broken_links.push(format!("{}: {link}", page.name()));
            }
        }
    }
    assert!(broken_links.is_empty(), "broken links: {broken_links:#?}");
}

#[test]
fn readme_links_to_every_page() {
    let links: Vec<String> =
        DocPage::load(get_project_root().join("README.md")).extract_links().collect();
    for page in DocPage::load_all().iter().filter(|page| page.name() != "README.md") {
        let path = page.path.strip_prefix(get_project_root()).unwrap().to_str().unwrap();
        assert!(links.iter().any(|link| link == path), "README.md has no link to {path}");
    }
}
