//! Snapshot of every name that serde reads or writes in `src/`.
//!
//! Journals, state files, configs and `--json` output depend on these names. The snapshot omits
//! Rust identifiers and paths, so renaming or moving an item leaves it unchanged unless a serialized
//! name changes too.

use std::collections::BTreeSet;
use std::fs;

use serde_derive_internals::ast::{Container, Data, Field, Variant};
use serde_derive_internals::attr::TagType;
use serde_derive_internals::{Ctxt, Derive};
use syn::visit::{self, Visit};
use syn::{DeriveInput, Item, Meta};

#[test]
fn matches_snapshot() {
    let mut shapes = BTreeSet::new();
    for entry in walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src")) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            shapes.extend(collect_shapes(&fs::read_to_string(path).unwrap()));
        }
    }
    insta::assert_snapshot!(Vec::from_iter(shapes).join("\n"));
}

#[test]
fn distinguishes_pinned_rename_from_unpinned_rename() {
    let collect_event_shapes = |variant| {
        collect_shapes(&format!(
            r#"#[derive(Serialize)] #[serde(tag = "event", rename_all = "snake_case")]
            enum Event {{ {variant} {{ id: u32 }} }}"#
        ))
    };
    let expected = collect_event_shapes("RunStarted");
    assert_eq!(Vec::from_iter(&expected), ["enum, tag event:\n    run_started { id }"]);
    assert_eq!(collect_event_shapes(r#"#[serde(rename = "run_started")] Started"#), expected);
    assert_ne!(collect_event_shapes("Started"), expected);
}

/// Returns the serialized names of each type in `source` that derives a serde trait.
fn collect_shapes(source: &str) -> BTreeSet<String> {
    let mut collector = ShapeCollector::default();
    collector.visit_file(&syn::parse_file(source).unwrap());
    collector.shapes
}

#[derive(Default)]
struct ShapeCollector {
    shapes: BTreeSet<String>,
}

impl Visit<'_> for ShapeCollector {
    fn visit_item(&mut self, item: &Item) {
        let input: DeriveInput = match item {
            Item::Struct(item) => item.clone().into(),
            Item::Enum(item) => item.clone().into(),
            _ => return visit::visit_item(self, item),
        };
        if has_serde_derive(&input) {
            self.shapes.insert(format_container(&input));
        }
    }
}

fn has_serde_derive(input: &DeriveInput) -> bool {
    input.attrs.iter().any(|attribute| match &attribute.meta {
        Meta::List(list) if list.path.is_ident("derive") => {
            let traits = list.tokens.to_string();
            traits.contains("Serialize") || traits.contains("Deserialize")
        }
        _ => false,
    })
}

fn format_container(input: &DeriveInput) -> String {
    let context = Ctxt::new();
    let container = Container::from_ast(&context, input, Derive::Serialize, &input.ident).unwrap();
    context.check().unwrap();
    let variants = match &container.data {
        Data::Struct(_, fields) => return format!("struct{}", format_fields(fields)),
        Data::Enum(variants) => variants,
    };
    let tagging = match container.attrs.tag() {
        TagType::External => "externally tagged".to_owned(),
        TagType::Internal { tag } => format!("tag {tag}"),
        TagType::Adjacent { tag, content } => format!("tag {tag}, content {content}"),
        TagType::None => "untagged".to_owned(),
    };
    let format_variant = |variant: &Variant| {
        let is_untagged = variant.attrs.untagged() || *tagging == *"untagged";
        let name = if is_untagged { "_" } else { &variant.attrs.name().serialize_name().value };
        format!("\n    {name}{}", format_fields(&variant.fields))
    };
    format!("enum, {tagging}:{}", variants.iter().map(format_variant).collect::<String>())
}

/// Formats the named, serialized `fields`. A flattened field appears as `..`.
fn format_fields(fields: &[Field]) -> String {
    let names: Vec<&str> = fields
        .iter()
        .filter(|field| field.original.ident.is_some() && !field.attrs.transparent())
        .filter(|field| !(field.attrs.skip_serializing() && field.attrs.skip_deserializing()))
        .map(
            |Field { attrs, .. }| {
                if attrs.flatten() { ".." } else { &*attrs.name().serialize_name().value }
            },
        )
        .collect();
    if names.is_empty() { String::new() } else { format!(" {{ {} }}", names.join(", ")) }
}
