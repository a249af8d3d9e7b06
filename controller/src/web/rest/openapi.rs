//! The OpenAPI document, made from the tables that also read the requests and write the replies.

use rota_dialects::flags::SLURM_VERSION;
use rota_listings::slurm::json::{Reply, Schemas, Shape, VERSION};
use serde_json::{Value, json};

use super::call::{JSON, KEY_HEADER, MAX_KEY_BYTES, TOKEN_HEADER};
use super::input::{self, Field, Kind};
use super::operations::{OPERATIONS, Operation};

pub fn document() -> Value {
    let (mut schemas, mut paths) = (Schemas::default(), Value::Null);
    for operation in OPERATIONS {
        paths[operation.path][operation.method.to_lowercase()] = describe(operation, &mut schemas);
    }
    json!({
        "openapi": "3.0.3",
        "info": {
            "title": "rota's REST API",
            "description": format!("It follows version {VERSION} of the REST API of Slurm {SLURM_VERSION}."),
            "version": format!("Slurm-{SLURM_VERSION} (rota {})", rota_proto::VERSION),
        },
        "servers": [{ "url": "/" }],
        "security": [{ "token": [] }, { "bearerAuth": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "token": { "type": "apiKey", "in": "header", "name": TOKEN_HEADER },
                "bearerAuth": { "type": "http", "scheme": "bearer" },
            },
            "schemas": schemas.0,
        },
    })
}

fn describe(operation: &Operation, schemas: &mut Schemas) -> Value {
    let content = |schema: Value| json!({ JSON: { "schema": schema } });
    let family = operation.path.split('/').nth(1).unwrap_or_default();
    let in_path = |name| json!({ "in": "path", "name": name, "required": true, "schema": { "type": "string" } });
    let mut parameters: Vec<_> = operation.parameter().map(in_path).into_iter().collect();
    parameters.extend(operation.query.iter().map(in_query));
    if operation.method != "GET" {
        parameters.push(json!({
            "in": "header",
            "name": KEY_HEADER,
            "description": "A request that is sent again with the same key takes effect once.",
            "schema": { "type": "string", "minLength": 1, "maxLength": MAX_KEY_BYTES },
        }));
    }
    let mut description = json!({
        "operationId": format!("{family}_{}_{}", VERSION.replace('.', ""), operation.id),
        "tags": [family],
        "summary": operation.summary,
        "parameters": parameters,
        "responses": {
            "200": { "description": "The answer.", "content": content((operation.reply)(schemas)) },
            "default": { "description": "`errors` says what is wrong.", "content": content(Reply::schema(schemas)) },
        },
    });
    if let Some((name, fields)) = operation.body {
        description["requestBody"] =
            json!({ "required": true, "content": content(input::schema(name, fields, schemas)) });
    }
    description
}

fn in_query(field: &Field) -> Value {
    let schema = match field.kind {
        Kind::Flag => json!({ "type": "boolean" }),
        Kind::Words(known) => json!({ "type": "string", "enum": known }),
        _ => json!({ "type": "string" }),
    };
    // A flag without a value is set.
    let (description, may_be_empty) = (field.role.description(), matches!(field.kind, Kind::Flag));
    json!({ "in": "query", "name": field.name, "description": description, "allowEmptyValue": may_be_empty, "schema": schema })
}
