//! The other spellings of a model's name.

/// What gateways put before a slash and a maker's own name for a model.
const MAKERS: [&str; 15] = [
    "anthropic",
    "openai",
    "google",
    "gemini",
    "models",
    "deepseek",
    "moonshot",
    "moonshotai",
    "x-ai",
    "xai",
    "mistral",
    "mistralai",
    "z-ai",
    "zai",
    "minimax",
];

/// `-20250929`, `-2026-03-05` or `-latest`. Any other ending may be another model, with another price.
pub(super) fn without_date(name: &str) -> Option<&str> {
    let without = |shape: &str| {
        let (stem, ending) = name.split_at_checked(name.len().checked_sub(shape.len())?)?;
        let fits = |(byte, wanted): (u8, u8)| if wanted == b'#' { byte.is_ascii_digit() } else { byte == wanted };
        ending.bytes().zip(shape.bytes()).all(fits).then_some(stem)
    };
    ["-20######", "-20##-##-##", "-latest"].into_iter().find_map(without)
}

/// The vendor's own name within a gateway's, Vertex's or Bedrock's, and whether that names a region.
pub(super) fn without_platform(name: &str) -> Option<(&str, bool)> {
    if let Some((vendor, name)) = name.split_once('/') {
        return MAKERS.contains(&vendor).then_some((name, false));
    }
    if let Some((name, version)) = name.split_once('@') {
        return (version == "default" || version.bytes().all(|byte| byte.is_ascii_digit())).then_some((name, false));
    }
    let (region, name) = name.split_once("anthropic.")?;
    let name = name.strip_suffix("-v1:0").or(name.strip_suffix("-v1")).unwrap_or(name);
    match region {
        "" | "global." => Some((name, false)),
        "us." | "eu." | "apac." | "jp." | "au." => Some((name, true)),
        _ => None,
    }
}
