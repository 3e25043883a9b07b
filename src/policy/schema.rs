//! JSON Schemas for the config and rule files, derived from their Rust types. The doc comments on
//! those types' fields become the descriptions in editors and in `docs/reference.md`.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::config::role::Role;
use super::{Config, Rules};

/// A kind of file that has a schema.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SchemaKind {
    /// .orch/config.toml
    Config,
    /// .orch/rules/*.toml
    Rules,
}

impl SchemaKind {
    pub fn generate_schema(self) -> Value {
        match self {
            Self::Config => add_role_schemas(generate_schema_for::<Config>()),
            Self::Rules => generate_schema_for::<Rules>(),
        }
    }

    /// Returns the path of the schema file in a repository.
    pub fn path(self) -> &'static str {
        match self {
            Self::Config => ".orch/schemas/config.json",
            Self::Rules => ".orch/schemas/rules.json",
        }
    }

    /// Returns the `#:schema` line that links a TOML file of this kind to its schema file.
    pub fn get_schema_directive(self) -> &'static str {
        match self {
            Self::Config => "#:schema ./schemas/config.json\n",
            Self::Rules => "#:schema ../schemas/rules.json\n",
        }
    }
}

/// Generates a draft 7 schema with inlined subschemas. TOML editors support draft 7, and show a
/// key's description only if it is next to its type.
fn generate_schema_for<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let settings = settings.with_transform(RecursiveTransform(adapt_schema_to_toml));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Adapts `schema` to TOML: removes nulls and numeric `format` keywords, and unwraps descriptions.
fn adapt_schema_to_toml(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| keyword != "format" && !value.is_null());
    if let Some(Value::Array(values)) = keywords.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(kind) = keywords.get_mut("type")
        && kind[1] == "null"
    {
        *kind = kind[0].take();
    }
    if let Some(Value::String(text)) = keywords.get_mut("description") {
        *text = text.trim_end_matches('.').replace('\n', " ");
    }
}

/// Adds a schema for each `[agent.roles.*]` table: the keys of `[agent]`, without defaults, since a
/// role inherits them.
fn add_role_schemas(mut config: Value) -> Value {
    let agent = &mut config["properties"]["agent"];
    let mut keys = agent["properties"].as_object().cloned().unwrap_or_default();
    keys.shift_remove("roles");
    for key in keys.values_mut().filter_map(Value::as_object_mut) {
        key.shift_remove("default");
    }
    let build_table_schema =
        |keys| json!({"type": "object", "properties": keys, "additionalProperties": false});
    let editor_schema = build_table_schema(keys.clone());
    keys.retain(|key, _| !["mcp", "skills"].contains(&&**key));
    let roles = Role::ALL.map(|role| {
        if role.can_edit_files() {
            (role.to_string(), json!({"$ref": "#/definitions/editor"}))
        } else {
            (role.to_string(), json!({"$ref": "#/definitions/reader"}))
        }
    });
    agent["properties"]["roles"]["properties"] = Value::from_iter(roles);
    agent["properties"]["roles"]["additionalProperties"] = false.into();
    config["definitions"] = json!({"editor": editor_schema, "reader": build_table_schema(keys)});
    config
}
