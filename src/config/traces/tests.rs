use super::*;
use crate::base::digest::Digest;
use crate::base::trace::TraceContext;

/// Reads these variables. Each name lacks its `OTEL_`, and `*` stands for `EXPORTER_OTLP`.
fn read(variables: &[(&str, &str)]) -> Result<Option<TraceSettings>, Error> {
    let find = |wanted: &str| {
        let found = variables.iter().find(|(name, _)| format!("OTEL_{}", name.replace('*', "EXPORTER_OTLP")) == wanted);
        found.map(|(_, value)| value.to_string())
    };
    TraceSettings::read(&Environment(&find))
}

const ON: (&str, &str) = ("TRACES_EXPORTER", "otlp");

fn settings(variables: &[(&str, &str)]) -> TraceSettings {
    read(&[variables, &[ON]].concat()).unwrap().unwrap()
}

#[test]
fn traces_are_off_unless_an_endpoint_or_the_exporter_is_set() {
    let endpoint = ("*_ENDPOINT", "http://collector");
    let cases: [(&[_], bool); 9] = [
        (&[], false),
        (&[("*_ENDPOINT", " "), ("SERVICE_NAME", "proxy"), ("*_PROTOCOL", "grpc")], false),
        (&[endpoint], true),
        (&[("*_TRACES_ENDPOINT", "http://collector")], true),
        (&[ON], true),
        (&[("TRACES_EXPORTER", "console, OTLP")], true),
        (&[endpoint, ("TRACES_EXPORTER", "none")], false),
        (&[endpoint, ON, ("SDK_DISABLED", "TRUE")], false),
        (&[endpoint, ("SDK_DISABLED", "false")], true),
    ];
    for (variables, is_on) in cases {
        assert_eq!(read(variables).unwrap().is_some(), is_on, "{variables:?}");
    }
}

#[test]
fn only_the_endpoint_for_all_signals_gets_a_path() {
    let cases: [(&[_], &str); 5] = [
        (&[], "http://localhost:4318/v1/traces"),
        (&[("*_ENDPOINT", "https://collector/otlp/")], "https://collector/otlp/v1/traces"),
        (&[("*_ENDPOINT", "http://collector:4318?team=a")], "http://collector:4318/v1/traces?team=a"),
        (&[("*_TRACES_ENDPOINT", "http://collector")], "http://collector/"),
        (&[("*_ENDPOINT", "http://all"), ("*_TRACES_ENDPOINT", "http://one/spans/")], "http://one/spans/"),
    ];
    for (variables, url) in cases {
        assert_eq!(settings(variables).endpoint.to_string(), url);
    }
}

#[test]
fn lists_are_decoded_and_the_narrower_variable_wins() {
    let settings = settings(&[
        ("*_HEADERS", "x-general=1"),
        ("*_TRACES_HEADERS", "Authorization=Basic%20a+b==, x-team = search,"),
        ("RESOURCE_ATTRIBUTES", "service.name=listed,region=eu%2Cwest"),
        ("SERVICE_NAME", "named"),
        ("*_TIMEOUT", "2500"),
    ]);
    assert_eq!(settings.headers.len(), 2);
    assert_eq!(settings.headers["authorization"], "Basic a+b==");
    assert_eq!(settings.headers["x-team"], "search");
    assert_eq!(settings.resource["service.name"], "named");
    assert_eq!(settings.resource["region"], "eu,west");
    assert_eq!(settings.timeout, Duration::from_millis(2500));
}

#[test]
fn a_mistake_names_its_variable_and_never_its_value() {
    let mistakes = [
        ("TRACES_EXPORTER", "secret"),
        ("*_ENDPOINT", "secret:4318"),
        ("*_ENDPOINT", "http://user:secret@collector"),
        ("*_TRACES_ENDPOINT", "http://secret:port"),
        ("*_PROTOCOL", "secret"),
        ("*_HEADERS", "secret"),
        ("*_HEADERS", "key=secret%0A"),
        ("*_COMPRESSION", "secret"),
        ("*_CLIENT_CERTIFICATE", "secret.pem"),
        ("*_TIMEOUT", "10s"),
        ("BSP_SCHEDULE_DELAY", "0"),
        ("BSP_MAX_EXPORT_BATCH_SIZE", "-1"),
        ("RESOURCE_ATTRIBUTES", "=secret"),
        ("TRACES_SAMPLER", "secret"),
        ("TRACES_SAMPLER_ARG", "5"),
    ];
    for mistake in mistakes {
        let Err(Error(message)) = read(&[mistake, ON, ("TRACES_SAMPLER", "traceidratio")]) else {
            panic!("{mistake:?} was accepted");
        };
        let name = mistake.0.replace('*', "EXPORTER_OTLP");
        assert!(message.starts_with(&format!("OTEL_{name}: ")) && !message.contains("secret"), "{message}");
    }
}

#[test]
fn each_sampler_keeps_its_share() {
    // The percentages of new traces, of a client's sampled ones, and of a client's others.
    let cases = [
        ("", [100, 100, 0]),
        ("always_on", [100, 100, 100]),
        ("always_off", [0, 0, 0]),
        ("traceidratio", [25, 25, 25]),
        ("parentbased_always_off", [0, 100, 0]),
        ("parentbased_traceidratio", [25, 100, 0]),
    ];
    for (name, expected) in cases {
        let sampler = settings(&[("TRACES_SAMPLER", name), ("TRACES_SAMPLER_ARG", "0.25")]).sampler;
        let kept = [(None, true), (Some(1), true), (Some(1), false)].map(|(parent_id, is_sampled)| {
            let ids = (0..100_000_u32).map(|seed| u128::from_be_bytes(Digest::of(seed.to_le_bytes()).0));
            let kept = ids.filter(|&trace_id| sampler.keeps(&TraceContext { trace_id, parent_id, is_sampled }));
            (kept.count() + 500) / 1000
        });
        assert_eq!(kept, expected, "{name}");
    }
}
