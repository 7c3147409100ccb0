//! Takes the credentials out of a request's body, by the names of the fields that hold them.
//!
//! Gateways and compatible servers have fields of their own, so this goes by how a name ends, on any API and at any
//! depth. It would rather hide a harmless value, such as a page token, than show a key.

use crate::base::json::lexer::{Lexeme, lexemes};
use crate::base::json::{Json, quote};

/// How the names end of the fields in which every string is a credential, in lower case and without `-` and `_`. The
/// URL of an MCP server is among them, because some services put the key in its path.
const SECRET_ENDINGS: [&str; 21] = [
    "accesskey",
    "apikey",
    "apikeystring",
    "auth",
    "authconfig",
    "authentication",
    "authorization",
    "connectionstring",
    "cookie",
    "credential",
    "credentials",
    "headers",
    "litellmkey",
    "passphrase",
    "password",
    "privatekey",
    "secret",
    "secretkey",
    "secrets",
    "serverurl",
    "token",
];

/// An object or an array that has been entered.
#[derive(Default)]
struct Container {
    /// The name under which it stands, or under which the array that holds it does.
    name: String,
    is_secret: bool,
}

/// The body with `mark` in the place of each credential. All else keeps its bytes.
pub fn without_credentials(body: &[u8], mark: &str) -> Vec<u8> {
    let mark = quote(mark);
    let mut kept = Vec::with_capacity(body.len());
    let mut done = 0;
    let mut outer = Vec::new();
    let mut container = Container::default();
    let mut key = None;
    for lexeme in lexemes(body) {
        let name = key.take();
        let is_secret = container.is_secret || name.as_deref().is_some_and(|name| is_secret_in(&container, name));
        match lexeme {
            Lexeme::Key(bytes) => key = Some(plain_name(bytes)),
            Lexeme::Open(_) => {
                let name = name.unwrap_or_else(|| container.name.clone());
                outer.push(std::mem::replace(&mut container, Container { name, is_secret }));
            }
            Lexeme::Close(_) => container = outer.pop().unwrap_or_default(),
            Lexeme::Text(bytes) if is_secret => {
                let span = Json::known(bytes).span_in(body);
                kept.extend_from_slice(&body[done..span.start]);
                kept.extend_from_slice(mark.as_bytes());
                done = span.end;
            }
            Lexeme::Text(_) | Lexeme::Scalar(_) => {}
        }
    }
    kept.extend_from_slice(&body[done..]);
    kept
}

fn is_secret_in(container: &Container, name: &str) -> bool {
    match container.name.as_str() {
        // A schema's parameter may be called `password`, and what stands under it only describes one.
        "properties" => false,
        "mcpservers" | "streamablehttptransport" if name == "url" => true,
        _ => SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending)),
    }
}

/// A key's letters in lower case, however it is escaped. Only the end of a long one matters.
fn plain_name(key: &[u8]) -> String {
    let text = Json::known(key).text().unwrap_or_default();
    let end = &text[text.floor_char_boundary(text.len().saturating_sub(64))..];
    end.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

#[cfg(test)]
mod tests {
    use super::without_credentials;

    #[test]
    fn each_credential_is_replaced_and_nothing_else_changes() {
        for body in [
            r#"{"tools":[{"type":"mcp","server_url":"S","authorization":"S","headers":{"X-Team":"S"},"label":"a"}]}"#,
            r#"{"mcp_servers": [ {"url": "S", "name": "a", "authorization_token": "S"} ], "url": "a"}"#,
            r#"{"\u0061pi_key":"S","extra":{"X-Api-Key":"S"},"max_tokens":5,"prompt_cache_key":"a"}"#,
            r#"{"domain_secrets":[{"value":"S"}],"next":["a\"",{"authentication":{"key":"S"}},"b\\"]}"#,
            r#"{"properties":{"password":{"type":"string"},"headers":{"description":"a"}},"token":"S"}"#,
        ] {
            let kept = String::from_utf8(without_credentials(body.as_bytes(), "-")).unwrap();
            assert_eq!(kept, body.replace(r#""S""#, r#""-""#));
        }
    }

    #[test]
    fn a_body_that_is_cut_anywhere_still_hides_its_credential() {
        let body = br#"{"a":[1,{"authorization":"SECRET\"SECRET"}]}"#;
        for end in 0..body.len() {
            assert!(!without_credentials(&body[..end], "-").contains(&b'S'), "{end}");
        }
    }
}
