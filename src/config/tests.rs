use std::fs;
use std::time::Duration;

use super::*;
use crate::conversation::settings::UpstreamFacts;
use crate::model::tokens::{Lifetime, TokenKind};
use crate::model::{CacheStyle, Features};

const COMMENTED: &str = include_str!("../../config/warmfront.toml");

/// Loads the first file, with the others beside it.
pub(super) fn load_with(files: &[(&str, &str)], source: Source) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let loaded = Source { config: Some(folder.path().join(files[0].0)), ..source }.load();
    loaded.map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

pub(super) fn load(text: &str) -> Result<Config, String> {
    load_with(&[("w.toml", text)], Source::default())
}

fn flagged(upstreams: &[&str]) -> Result<Config, Error> {
    Source { upstreams: upstreams.iter().map(|flag| flag.to_string()).collect(), ..Source::default() }.load()
}

fn upstream(kind: &str, models: &str) -> Arc<Upstream> {
    let settings = format!("[upstreams.one]\nkind = '{kind}'\nurl = 'http://127.0.0.1:1'\nmodels = 'm.toml'");
    load_with(&[("w.toml", &settings), ("m.toml", models)], Source::default()).unwrap().upstreams.remove(0)
}

fn price(upstream: &Upstream, model: &str, kind: TokenKind) -> Option<f64> {
    upstream.model(model).pricing.as_ref().map(|pricing| (pricing.first.prices[kind] * 1e12).round() / 1e6)
}

#[test]
fn the_commented_file_states_the_defaults() {
    assert_eq!(format!("{:#?}", load(COMMENTED).unwrap()), format!("{:#?}", Config::default()));
}

#[test]
fn the_examples_in_the_commented_file_load() {
    let is_example = |line: &str| line.starts_with('[') || line.split(' ').nth(1) == Some("=");
    let lines = COMMENTED.lines().map(|line| line.strip_prefix("# ").filter(|rest| is_example(rest)).unwrap_or(line));
    let text = lines.collect::<Vec<_>>().join("\n");
    let files = [("w.toml", &*text), ("my-models.toml", ""), ("local-models.toml", "")];
    let config = load_with(&files, Source::default()).unwrap();

    let (local, policy) = (&config.upstreams[0], &config.policies[0]);
    assert_eq!((&*local.name, local.prefix.as_deref(), local.allows_deferral(None)), ("local", Some("/local"), true));
    assert!(
        policy.tenants.is_match("support-1")
            && policy.tools.deny.is_match("crm__delete")
            && !policy.tools.allow.is_match("x")
    );
    let tls = config.server.tls.clone().unwrap();
    for path in [local.ca_file.clone().unwrap(), tls.cert, tls.key, config.gate.audit_log.clone().unwrap()] {
        assert!(path.is_absolute(), "{path:?} is not relative to the file");
    }
    assert!(!format!("{config:?}").contains("password"));
}

#[test]
fn a_mistake_is_reported_with_its_line_and_the_likely_fix() {
    for (text, expected) in [
        ("\n[limits]\nconections = 5", "w.toml:3: unknown key `conections`; did you mean `connections`?"),
        ("[limit]", "w.toml:1: unknown key `limit`; did you mean `limits`?"),
        ("mode = 'optimise'", "w.toml:1: mode: unknown value `optimise`; did you mean `optimize`?"),
        ("[server]\nstate = 'x'", "w.toml:2: `state` is in the wrong place; it belongs above the first [section]"),
        ("body = '1MB'", "w.toml:1: `body` is in the wrong place; it belongs under [limits]"),
        ("[limits]\nidle_timeout = 30", "w.toml:2: idle_timeout: expected a duration in quotes"),
        ("[limits]\nidle_timeout = '-3s'", "w.toml:2: idle_timeout: expected a duration in quotes"),
        ("[journal]\nretention = '0d'", "w.toml:2: retention: expected a duration above zero"),
        ("[limits]\nbody = 'big'", "w.toml:2: body: expected a size"),
        ("[limits]\nrequests = 0", "w.toml:2: requests: expected a whole number from 1"),
        ("[cache]\nholdout = 5", "w.toml:2: holdout: expected a share from 0 to 1"),
        ("[tools]\nwait_price = nan", "w.toml:2: wait_price: expected a number"),
        ("[tools]\nresident = 'a*'", "w.toml:2: resident: expected a list of globs"),
        ("[tools]\nresident = ['a[']", "w.toml:2: resident: error parsing glob 'a['"),
        ("listen = ':80'", "w.toml:1: listen: expected an IP address and a port"),
        ("tenant_header = 'Authorization'", "w.toml:1: tenant_header: a tenant's name is shown"),
        ("\n[server]\ntls_cert = 'c'", "w.toml:2: give both `tls_cert` and `tls_key`"),
        ("\n\nmode = observe", "w.toml:3: mode: "),
        ("[upstreams.a]\nkind = 'openai'", "w.toml:1: missing field `url`"),
        ("[upstreams.a]\nkind = 'OpenAI'", "w.toml:2: kind: unknown value `OpenAI`; did you mean `openai`?"),
        ("[upstreams.a]\nkind = 'openai'\nurl = 'host:80'", "w.toml:3: url: expected a URL that starts with http"),
        ("[upstreams.a]\nkind = 'openai'\nurl = 'http://h:80000'", "w.toml:3: url: expected a port"),
        ("[upstreams.a]\nkind = 'openai'\nurl = 'http://h'\nprefix = 'a'", "w.toml:4: prefix: expected a plain path"),
        ("models = 'gone.toml'", "cannot read gone.toml"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.starts_with(expected), "{text}: {error}");
    }
}

#[test]
fn no_error_repeats_a_secret() {
    for text in [
        "redis = 'http://:12345678@host'",
        "redis = redis://:12345678@host",
        "reddis = 'redis://:12345678@host'",
        "[server]\nadmin_token = 12345678",
        "[upstreams.a]\nkind = 'openai'\nurl = 'http://user:12345678@host'",
        "[upstreams.a]\nkind = 'openai'\nurl = 'http://host?key=12345678'",
    ] {
        assert!(!load(text).unwrap_err().contains("12345678"), "{text}");
    }
    assert!(!flagged(&["https://host?key=12345678"]).unwrap_err().to_string().contains("12345678"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let config = load("\u{feff}mode = 'observe'\r\n[limits]\r\nbody = '1.5 mb'\r\nidle_timeout = '1d 2h'\r\n").unwrap();
    assert_eq!(config.mode, Mode::Observe);
    assert_eq!((config.limits.body, config.limits.idle_timeout), (3 << 19, Duration::from_hours(26)));
}

#[test]
fn flags_win_over_the_file() {
    let file = "mode = 'observe'\nadmin = 'localhost:9'\n[upstreams.a]\nkind = 'openai'\nurl = 'http://file'";
    let upstreams = vec!["compatible=http://flag/base/".into()];
    let flags = Source { mode: Some(Mode::Optimize), upstreams, redis: Some(String::new()), ..Source::default() };
    let config = load_with(&[("w.toml", file)], flags).unwrap();
    assert_eq!((config.mode, config.admin.port(), config.redis), (Mode::Optimize, 9, None));
    let [only] = &config.upstreams[..] else { panic!() };
    assert_eq!((only.url.to_string(), only.allows_deferral(None)), ("http://flag/base".into(), false));
}

#[test]
fn the_first_owner_in_the_file_comes_first() {
    let config = load("[tools.owners]\n'z*' = 'first'\n'*' = 'rest'").unwrap();
    assert_eq!(config.tools.owners.iter().map(|(_, owner)| owner).collect::<Vec<_>>(), ["first", "rest"]);
}

#[test]
fn ambiguous_routing_is_refused() {
    assert!(flagged(&["anthropic=http://a", "openai=http://b"]).is_ok());
    assert!(flagged(&["anthropic=http://a", "compatible=http://b"]).is_ok());
    assert!(flagged(&["openai=http://a", "compatible=http://b"]).is_err());
    assert!(flagged(&["anthropic=http://a", "anthropic=http://b"]).is_err());
    let pair = |first: &str, second: &str| {
        let usual = "kind = 'openai'\nurl = 'http://h'";
        load(&format!("[upstreams.a]\n{usual}\n{first}\n[upstreams.b]\n{usual}\n{second}"))
    };
    assert!(pair("prefix = '/a'", "prefix = '/ab'").is_ok() && pair("", "prefix = '/a'").is_ok());
    for (first, second) in [("", ""), ("prefix = '/a/'", "prefix = '/a/b'"), ("", "prefix = '/v1'")] {
        assert!(pair(first, second).unwrap_err().starts_with("w.toml:5: `a` and `b` would serve the same paths"));
    }
}

#[test]
fn a_model_is_found_by_its_usual_spellings_and_no_others() {
    let upstream = upstream("anthropic", "");
    for (name, expected) in [
        ("claude-sonnet-4-5-20250929", Some(3.0)),
        ("claude-sonnet-4-20250514", Some(3.0)),
        ("anthropic/claude-haiku-4.5", Some(1.0)),
        ("claude-opus-4-5@20251101", Some(5.0)),
        ("global.anthropic.claude-opus-4-6-v1", Some(5.0)),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", Some(3.3)),
        ("gpt-5.4-2026-03-05", Some(2.5)),
        ("openai/gpt-5.4-mini", Some(0.75)),
        ("gpt-4o-2024-08-06", Some(2.5)),
        ("gpt-4o-2024-05-13", Some(5.0)),
        ("gpt-5.4-pro", Some(30.0)),
        ("gpt-5.4-max", None),
        ("claude-opus-5-7", None),
        ("claude-opus-4-9-20270101", None),
        ("anthropic/claude-opus-5:free", None),
        ("us-gov.anthropic.claude-opus-5", None),
        ("someone/gpt-5.5", None),
        ("ft:gpt-4.1:acme", None),
        ("ééééééééééé", None),
        ("", None),
    ] {
        assert_eq!(price(&upstream, name, TokenKind::Input), expected, "{name}");
    }
}

#[test]
fn features_and_caching_hold_only_at_the_vendor() {
    let (anthropic, openai) = (upstream("anthropic", ""), upstream("openai", ""));
    assert!(anthropic.model("claude-opus-5-6").features.has(Features::DEFERRAL.with(Features::INLINE_TOOLS)));
    assert_eq!(anthropic.model("claude-sonnet-5").features, Features::DEFERRAL.with(Features::FORCED_LOADS));
    assert_eq!(openai.model("gpt-5.5").features, Features::DEFERRAL);
    assert_eq!(openai.model("gpt-6.1-sol").caching.style, CacheStyle::Implicit);
    for name in ["claude-opus-4-1", "claude-new", "anthropic/claude-opus-5-6", "gpt-6.1-sol"] {
        let model = anthropic.model(name);
        assert_eq!((model.features, model.caching.style), (Features::NONE, CacheStyle::Explicit), "{name}");
    }

    let own = "[[model]]\nnames = ['mine']\nfeatures = ['deferral']\ncaching = { style = 'explicit', short = '5m' }";
    let compatible = upstream("compatible", own);
    assert_eq!(price(&compatible, "claude-opus-5-6", TokenKind::Output), Some(20.0));
    for (name, style) in [("gpt-6.1-sol", CacheStyle::Automatic), ("mine", CacheStyle::Explicit)] {
        let model = compatible.model(name);
        assert_eq!((model.features, model.caching.style), (Features::NONE, style));
    }
}

#[test]
fn claude_behind_a_gateway_caches_as_it_does_at_home() {
    for kind in ["openai", "compatible"] {
        let gateway = upstream(kind, "");
        for name in ["claude-haiku-4-5", "anthropic/claude-haiku-4.5"] {
            let model = gateway.model(name);
            assert!(model.takes_cache_control && !model.can_prewarm, "{name} on {kind}");
            assert_eq!((model.features, model.caching.style), (Features::NONE, CacheStyle::Explicit));
            assert_eq!((model.caching.minimum, model.caching.long), (4096, Some(Lifetime::Hour)));
        }
        assert!(!gateway.model("gpt-6.2-sol").takes_cache_control);
    }
    assert!(!upstream("anthropic", "").model("claude-haiku-4-5").takes_cache_control);
}

#[test]
fn only_a_newer_model_of_a_known_brand_has_a_forerunner() {
    let (anthropic, openai) = (upstream("anthropic", ""), upstream("openai", ""));
    for (upstream, name, expected) in [
        (&anthropic, "claude-opus-5-7", Some("claude-opus-5-6")),
        (&anthropic, "claude-sonnet-6-20270301", Some("claude-sonnet-5-6")),
        (&anthropic, "claude-haiku-5-10-preview", Some("claude-haiku-5-5")),
        (&anthropic, "claude-fable-5-3", Some("claude-fable-5-2")),
        (&anthropic, "claude-saga-6", Some("claude-sonnet-5-6")),
        (&openai, "anthropic/claude-opus-5.7", Some("claude-opus-5-6")),
        (&openai, "gpt-6.3-sol", Some("gpt-6.2-sol")),
        (&openai, "gpt-6.3-terra", Some("gpt-6.3-astra")),
        (&openai, "gpt-7", Some("gpt-6.3-astra")),
        (&openai, "gpt-7-nova", Some("gpt-6.3-astra")),
        (&anthropic, "claude-opus-3", None),
        (&anthropic, "claude-3-7-sonnet-20250219", None),
        (&anthropic, "claude-saga-4", None),
        (&anthropic, "claude-next", None),
        (&anthropic, "gpt-7", None),
        (&openai, "gpt-4-turbo", None),
        (&openai, "gpt-35-turbo", None),
        (&openai, "gpt-oss-120b", None),
        (&openai, "my-model-7", None),
    ] {
        let model = upstream.model(name);
        assert_eq!(model.forerunner.as_deref(), expected, "{name}");
        assert!(model.pricing.is_none(), "{name}");
        let features = match expected {
            Some(known) => upstream.model(known).features,
            None => Features::NONE,
        };
        assert_eq!(model.features, features, "{name}");
    }
    assert!(upstream("compatible", "").model("anthropic/claude-opus-6").takes_cache_control);
}

#[test]
fn a_schedule_that_cannot_be_meant_is_refused() {
    for (keys, fix) in [
        ("peak = { factor = 2, hours = ['22-2'] }", "whole hours within one day"),
        ("peak = { factor = 2, hours = ['0-99'] }", "whole hours within one day"),
        ("changes = [{ from = 2027-03-01T08:00:00 }]", "a time in a zone"),
    ] {
        let files = [("w.toml", "models = 'm.toml'"), ("m.toml", &format!("[[model]]\nnames = ['x']\n{keys}"))];
        let error = load_with(&files, Source::default()).unwrap_err();
        assert!(error.starts_with("m.toml:3") && error.contains(fix), "{error}");
    }
}

#[test]
fn an_override_keeps_what_it_leaves_out() {
    let models = "scale = 0.5\n[[model]]\nnames = ['claude-haiku-5-5']\nprices = { input = 2, output = 4 }\n\
                  [[model]]\nnames = ['deployment']\nlike = 'claude-opus-5'";
    let upstream = upstream("anthropic", models);
    let haiku = upstream.model("claude-haiku-5-5");
    assert!(haiku.features.has(Features::DEFERRAL) && haiku.caching.minimum == 512);
    assert_eq!(price(&upstream, "claude-haiku-5-5", TokenKind::Write(Lifetime::Hour)), Some(1.0));
    let (above, prices) = haiku.pricing.as_ref().unwrap().first.long_prompt.unwrap();
    assert_eq!((above, prices[TokenKind::Output]), (100_000, 10.0 / 1e6));
    assert_eq!(price(&upstream, "deployment", TokenKind::Read), Some(0.25));

    let files = [("w.toml", "models = 'm.toml'"), ("m.toml", "[[model]]\nnames = ['x']\nlike = 'gpt-5.6-tera'")];
    let error = load_with(&files, Source::default()).unwrap_err();
    assert_eq!(error, "m.toml:3: like: no earlier entry names `gpt-5.6-tera`; did you mean `gpt-5.6-terra`?");
}

#[test]
fn a_path_may_start_at_the_users_home() {
    assert_eq!(load("state = '~/warmfront'").unwrap().state, std::env::home_dir().unwrap().join("warmfront"));
}

#[test]
fn a_bad_list_of_keys_is_refused_and_never_repeated() {
    let hash = format!("'sha256:{}'", "aB".repeat(32));
    assert!(load(&format!("[tenants]\na = [{hash}, {hash}]")).is_ok());
    let empty_key = "'sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855'";
    for (entries, cause) in [
        ("a = ['sk-hunter2']".to_owned(), "sha256sum"),
        ("a = 'sk-hunter2'".to_owned(), "a list"),
        ("a = ['sha256:abcd']".to_owned(), "64 digits"),
        (format!("a = [{empty_key}]"), "empty key"),
        (format!("a = [{hash}]\nb = [{hash}]"), "`a` and `b` list the same key"),
        (format!("other = [{hash}]"), "the name `other`"),
    ] {
        let error = load(&format!("[tenants]\n{entries}")).unwrap_err();
        assert!(error.starts_with("w.toml:") && error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}
