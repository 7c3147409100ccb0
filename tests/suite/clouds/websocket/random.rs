//! Random conversations that share sockets, and change between them and HTTP.
//!
//! `WARMFRONT_CONVERSATIONS` sets how many there are, and `WARMFRONT_SEED` the seed of the first group.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

const LANES: usize = 3;

struct Conversation {
    client: Client,
    /// The tool that the user has asked for, until it is called.
    wanted: Option<String>,
    has_results: bool,
    /// Whether only the present socket holds its last response.
    is_tied_to_socket: bool,
}

impl Conversation {
    fn new(client: &Client, random: &mut StdRng) -> Self {
        let habits = Habits {
            server_state: random.random(),
            drops_fields: random.random_bool(0.2),
            respells_arguments: random.random_bool(0.2),
            ..Habits::default()
        };
        let model = if random.random() { Api::Responses.model() } else { Api::Responses.other_model() };
        let client = Client { model: model.into(), ..client.clone() }.with_habits(habits);
        Self { client, wanted: None, has_results: false, is_tied_to_socket: false }
    }

    fn prepare(&mut self, random: &mut StdRng) {
        if !self.has_results && self.wanted.is_none() {
            let tool = self.client.tools.choose(random).unwrap().name.clone();
            self.client.say(&format!("Task {}.\n{}", random.random::<u32>(), task::call(&tool)));
            self.wanted = Some(tool);
        }
    }

    fn leave_socket(&mut self) {
        if std::mem::take(&mut self.is_tied_to_socket) {
            self.client.held = None;
        }
    }

    fn keep(&mut self, answer: &Answer) {
        assert_eq!(answer.calls.first().map(|call| &call.name), self.wanted.take().as_ref(), "{}", answer.body);
        self.client.keep(answer);
        self.client.give_results(&answer.calls);
        self.has_results = !answer.calls.is_empty();
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Runs one conversation in each lane of a socket. Returns how many requests they made.
async fn run_group(fixture: &Fixture, random: &mut StdRng) -> usize {
    let mut conversations: Vec<_> = (0..LANES).map(|_| Conversation::new(&fixture.client, random)).collect();
    let mut socket = Socket::of(&fixture.client).await;
    let rounds = random.random_range(3..9);
    for _ in 0..rounds {
        if random.random_bool(0.15) {
            socket = Socket::of(&fixture.client).await;
            conversations.iter_mut().for_each(Conversation::leave_socket);
        }
        let mut sent = Vec::new();
        for (lane, conversation) in conversations.iter_mut().enumerate() {
            conversation.prepare(random);
            if random.random_bool(0.35) {
                conversation.leave_socket();
                conversation.client.stream = random.random();
                let answer = conversation.client.send().await.unwrap_or_else(|failure| panic!("over HTTP: {failure}"));
                conversation.keep(&answer);
                continue;
            }
            let mut request = create(&conversation.client);
            if lane > 0 {
                request["stream_id"] = format!("lane-{lane}").into();
            }
            conversation.is_tied_to_socket |= random.random::<bool>();
            if conversation.is_tied_to_socket {
                request["store"] = false.into();
            }
            socket.send_event(&request).await;
            sent.push((lane, request));
        }
        let mut events = Vec::new();
        for _ in &sent {
            events.extend(socket.events_to_an_end().await);
        }
        for (lane, request) in sent {
            let own: Vec<_> = events.extract_if(.., |event| event["stream_id"] == request["stream_id"]).collect();
            let answer = websocket::read(&conversations[lane].client, &request, &own);
            conversations[lane].keep(&answer.unwrap_or_else(|failure| panic!("over a socket: {failure}")));
        }
        assert!(events.is_empty(), "events of no request: {events:?}");
    }
    rounds * LANES
}

#[tokio::test]
async fn random_conversations_over_sockets_never_break_and_are_counted_exactly() {
    let (fixture, log) = agent().await;
    let (first_seed, mut requests) = (setting("WARMFRONT_SEED", 1), 0);
    let groups = setting("WARMFRONT_CONVERSATIONS", 36).div_ceil(LANES as u64);
    for seed in first_seed..first_seed + groups {
        eprintln!("seed {seed}");
        requests += run_group(&fixture, &mut StdRng::seed_from_u64(seed)).await;
        fixture.assert_no_refusals();
        fixture.provider.take_calls();
    }
    fixture.assert_metrics_match_bill().await;
    let rows = log.rows("responses", requests).await;
    assert_eq!(rows.iter().filter(|row| row["turn"] == 0).count(), groups as usize * LANES);
}
