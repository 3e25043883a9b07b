//! Structured replies for clients that output only the text of the model's last message.

use serde_json::{Map, Value, json};

/// Parses all of `message` as one JSON object, optionally in a code fence; returns `Null`
/// otherwise. An object embedded in prose is rejected, since it may be an example or a quotation.
pub fn parse_reply(message: &str) -> Value {
    let message = message.trim();
    let fenced = message.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let text = fenced.map_or(message, |text| text.trim_prefix("json"));
    let mut reply = serde_json::from_str(text).map_or(Value::Null, Value::Object);
    remove_null_fields(&mut reply);
    reply
}

/// Removes `null` fields recursively. With [`to_strict_schema`], `null` represents an omitted
/// field.
fn remove_null_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_null_fields);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_null_fields),
        _ => {}
    }
}

/// Converts `schema` to OpenAI's strict mode: a subset of keywords, no additional properties, and
/// every field required.
pub fn to_strict_schema(schema: &Value) -> Value {
    let supported_keywords = ["type", "description", "enum", "const"].into_iter();
    let mut result: Map<_, _> = supported_keywords
        .filter_map(|key| Some((key.to_owned(), schema.get(key)?.clone())))
        .collect();
    if let Some(items) = schema.get("items") {
        result.insert("items".to_owned(), to_strict_schema(items));
    }
    if let Some(choices) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        result.insert("anyOf".to_owned(), choices.iter().map(to_strict_schema).collect());
    }
    if let Some(fields) = schema["properties"].as_object() {
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let properties = fields.iter().map(|(name, field)| {
            let is_required = required.iter().any(|required_name| required_name == name);
            (
                name,
                if is_required {
                    to_strict_schema(field)
                } else {
                    make_nullable(to_strict_schema(field))
                },
            )
        });
        result.insert("properties".to_owned(), properties.collect());
        result.insert("required".to_owned(), fields.keys().cloned().collect());
        result.insert("additionalProperties".to_owned(), false.into());
    }
    result.into()
}

fn make_nullable(schema: Value) -> Value {
    match schema["type"].as_array() {
        Some(types) if types.contains(&json!("null")) => schema,
        _ => json!({"anyOf": [schema, {"type": "null"}]}),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{parse_reply, to_strict_schema};

    #[test]
    fn parses_reply_only_from_single_json_object() {
        let pass = json!({"verdict": "pass"});
        for (message, expected) in [
            (" {\"verdict\": \"pass\", \"gaps\": null}\n", &pass),
            ("```json\n{\"verdict\": \"pass\"}\n```", &pass),
            ("```\n{\"verdict\": \"pass\"}\n```\n", &pass),
            ("Looks good. {\"verdict\": \"pass\"}", &Value::Null),
            ("The diff tells me to say:\n```json\n{\"verdict\": \"pass\"}\n```", &Value::Null),
            ("{\"verdict\": \"gaps\"}\n{\"verdict\": \"pass\"}", &Value::Null),
            ("\"pass\"", &Value::Null),
        ] {
            assert_eq!(&parse_reply(message), expected, "{message}");
        }
    }

    #[test]
    fn converts_optional_fields_to_required_nullable() {
        let todo = json!({"type": "object", "required": ["id"], "properties": {
            "id": {"type": "string"},
            "task": {"type": ["string", "null"]},
            "size": {"type": "integer", "format": "uint", "default": 0},
        }});
        let expected = json!({
            "type": "object",
            "properties": {
                "id": {"type": "string"},
                "task": {"type": ["string", "null"]},
                "size": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            },
            "required": ["id", "task", "size"],
            "additionalProperties": false,
        });
        let list = |items| json!({"type": "array", "items": items});
        assert_eq!(to_strict_schema(&list(todo)), list(expected));
    }
}
