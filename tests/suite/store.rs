//! The promises of the `Store` trait, on real files and a real Redis.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use warmfront::base::digest::Digest;
use warmfront::config::Config;
use warmfront::store::{self, Owner, Record, Store, Write};

pub fn record(key: &str, value: &str, write: Write) -> Vec<Record> {
    vec![Record { key: Digest::of(key), value: Bytes::from(value.to_owned()), write, owner: Owner::UNKNOWN }]
}

pub async fn read(store: &dyn Store, key: &str) -> Option<String> {
    let stored = store.get(&[Digest::of(key)]).await.unwrap().remove(0);
    stored.map(|stored| String::from_utf8(stored.value.to_vec()).unwrap())
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    crate::support::eventually(what, async || holds().await.then_some(())).await;
}

/// `ours` and `theirs` are two processes' views of one store.
pub async fn keeps_its_promises(ours: Arc<dyn Store>, theirs: Arc<dyn Store>) {
    assert!(ours.is_up() && ours.get(&[]).await.unwrap().is_empty());
    ours.put(record("first", "wins", Write::IfAbsent)).await.unwrap();
    theirs.put_behind(record("first", "loses", Write::IfAbsent));
    assert_eq!(read(&*theirs, "first").await.unwrap(), "wins");
    theirs.flush().await;
    assert_eq!(read(&*ours, "first").await.unwrap(), "wins");

    ours.put_behind(record("ordered", "1", Write::Replace));
    assert_eq!(read(&*ours, "ordered").await.unwrap(), "1");
    ours.put_behind(record("ordered", "2", Write::Replace));
    ours.put(record("ordered", "3", Write::IfAbsent)).await.unwrap();
    assert_eq!(read(&*theirs, "ordered").await.unwrap(), "2");

    let keys: Vec<_> = (0..3000).map(|at| format!("many {at}")).collect();
    keys.iter().for_each(|key| ours.put_behind(record(key, key, Write::Replace)));
    let digests: Vec<_> = keys.iter().map(Digest::of).collect();
    until("writes behind arrive", async || theirs.get(&digests).await.unwrap().iter().all(Option::is_some)).await;
    assert!(
        theirs.get(&digests).await.unwrap().into_iter().zip(keys).all(|(stored, key)| stored.unwrap().value == key)
    );

    ours.put(record("empty", "", Write::Replace)).await.unwrap();
    assert!(!theirs.swap(Digest::of("empty"), None, "x".into()).await.unwrap());
    assert!(!theirs.swap(Digest::of("absent"), Some(Bytes::new()), "x".into()).await.unwrap());
    assert!(theirs.swap(Digest::of("empty"), Some(Bytes::new()), "x".into()).await.unwrap());

    // Each counts from a runtime of its own, as the proxy's workers do.
    let counters = [&ours, &theirs, &ours, &theirs].map(|store| {
        let store = store.clone();
        let count = async move {
            for _ in 0..50 {
                loop {
                    let before = read(&*store, "count").await;
                    let next = before.as_ref().map_or(0, |count| count.parse().unwrap()) + 1;
                    if store.swap(Digest::of("count"), before.map(Into::into), format!("{next}").into()).await.unwrap()
                    {
                        break;
                    }
                }
            }
        };
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(count)
        })
    });
    counters.into_iter().for_each(|counter| counter.join().unwrap());
    assert_eq!(read(&*ours, "count").await.unwrap(), "200");
}

pub async fn expires_all_but_the_renewed_and_the_lasting(mut config: Config) {
    config.journal.retention = Duration::from_secs(2);
    let store = store::open(&config).await.unwrap();
    store.put(record("lasting", "kept", Write::Forever)).await.unwrap();
    store.put(record("renewed", "kept", Write::IfAbsent)).await.unwrap();
    store.put(record("idle", "old", Write::IfAbsent)).await.unwrap();
    until("the idle record expires", async || {
        store.put(record("renewed", "ignored", Write::IfAbsent)).await.unwrap();
        read(&*store, "idle").await.is_none()
    })
    .await;
    store.put(record("idle", "new", Write::IfAbsent)).await.unwrap();
    for (key, value) in [("lasting", "kept"), ("renewed", "kept"), ("idle", "new")] {
        assert_eq!(read(&*store, key).await.unwrap(), value);
    }
}

fn config_in(folder: &Path) -> Config {
    Config { state: folder.into(), ..Config::default() }
}

async fn open(folder: &Path) -> Arc<dyn Store> {
    store::open(&config_in(folder)).await.unwrap()
}

#[tokio::test]
async fn two_openings_of_one_folder_agree() {
    let folder = tempfile::tempdir().unwrap();
    keeps_its_promises(open(folder.path()).await, open(folder.path()).await).await;
}

#[tokio::test]
async fn records_expire() {
    let folder = tempfile::tempdir().unwrap();
    expires_all_but_the_renewed_and_the_lasting(config_in(folder.path())).await;
}

#[tokio::test]
async fn the_folder_and_its_files_are_private() {
    let folder = tempfile::tempdir().unwrap();
    let _store = open(folder.path()).await;
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(folder.path()), 0o700);
    let files: Vec<_> = fs::read_dir(folder.path()).unwrap().map(|file| mode(&file.unwrap().path())).collect();
    assert_eq!(files, [0o600; 4]);
}

#[tokio::test]
async fn past_the_cap_the_oldest_written_go_first() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = config_in(folder.path());
    config.journal.max_size = 1 << 20;
    let store = store::open(&config).await.unwrap();
    store.put(record("lasting", "kept", Write::Forever)).await.unwrap();
    for at in 0..600 {
        store.put_behind(record("renewed", &format!("from {at}"), Write::IfAbsent));
        store.put(record(&at.to_string(), &"x".repeat(10_000), Write::Replace)).await.unwrap();
    }
    assert!(read(&*store, "400").await.is_none() && read(&*store, "550").await.is_some());
    assert_eq!(read(&*store, "renewed").await.unwrap(), "from 0");
    assert_eq!(read(&*store, "lasting").await.unwrap(), "kept");
    assert!(fs::metadata(folder.path().join("journal.db")).unwrap().len() < 1_200_000);
}

#[tokio::test]
async fn a_file_that_is_corrupt_at_the_start_is_set_aside() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("journal.db"), [7; 9000]).unwrap();
    open(folder.path()).await.put(record("a", "1", Write::Replace)).await.unwrap();
    assert_eq!(fs::read(folder.path().join("journal.db.corrupt")).unwrap(), [7; 9000]);
}

#[tokio::test]
async fn a_journal_that_is_lost_while_in_use_starts_afresh_with_its_lasting_records() {
    for damage in [
        "rm journal.db",
        "rm journal.db-wal journal.db-shm",
        "rm -r \"$PWD\"",
        "echo rubbish > other && mv other journal.db",
        "yes | dd of=journal.db bs=4096 seek=1 count=3000 conv=notrunc iflag=fullblock status=none",
    ] {
        let folder = tempfile::tempdir().unwrap();
        let (ours, theirs) = (open(folder.path()).await, open(folder.path()).await);
        ours.put(record("lasting", "kept", Write::Forever)).await.unwrap();
        read(&*ours, "lasting").await.unwrap();
        // Enough to move the log into the file.
        ours.put(record("large", &"x".repeat(5 << 20), Write::Replace)).await.unwrap();
        assert!(Command::new("sh").args(["-c", damage]).current_dir(&folder).status().unwrap().success());

        let keys = ["lasting", "after"].map(Digest::of);
        until(damage, async || {
            let _ = ours.get(&[Digest::of("large")]).await;
            ours.put(record("after", "1", Write::Replace)).await.is_ok()
                && theirs.get(&keys).await.is_ok_and(|found| found.iter().all(Option::is_some))
        })
        .await;
        assert_eq!(read(&*open(folder.path()).await, "after").await.unwrap(), "1", "{damage}");
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = fs::read(&path).unwrap();
    let error = store::open(&config_in(folder.path())).await.err().unwrap();
    assert!(format!("{error:#}").contains("a newer warmfront wrote it, in format 99"), "{error:#}");
    assert_eq!(fs::read(&path).unwrap(), before);
}

#[tokio::test]
async fn while_writes_fail_reads_go_on_and_the_queue_is_bounded() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).await;
    store.put(record("before", "1", Write::Replace)).await.unwrap();
    let holder = rusqlite::Connection::open(folder.path().join("journal.db")).unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();

    assert!(store.put(record("during", "2", Write::Replace)).await.is_err() && !store.is_up());
    assert_eq!(read(&*store, "before").await.unwrap(), "1");
    for at in 0..100 {
        store.put_behind(record(&at.to_string(), &"x".repeat(1 << 20), Write::Replace));
    }
    assert!(read(&*store, "0").await.is_some() && read(&*store, "99").await.is_none());

    drop(holder);
    until("the store is up", async || store.is_up()).await;
    assert_eq!(read(&*open(folder.path()).await, "during").await.unwrap(), "2");
}

/// It runs itself again in a mount namespace of its own, on a small tmpfs.
#[tokio::test]
#[ignore = "needs unshare, and the right to mount"]
async fn a_full_disk_makes_the_store_down_until_there_is_room() {
    let Some(folder) = std::env::var_os("SMALL_DISK") else {
        let folder = tempfile::tempdir().unwrap();
        let script = r#"mount -t tmpfs -o size=2m none "$SMALL_DISK" && exec "$0" --ignored store::a_full_disk"#;
        let mut again = Command::new("unshare");
        again.args(["-rm", "sh", "-c", script]).arg(std::env::current_exe().unwrap()).env("SMALL_DISK", folder.path());
        return assert!(again.status().unwrap().success());
    };
    let (state, filler) = (Path::new(&folder).join("state"), Path::new(&folder).join("filler"));
    fs::write(&filler, vec![0; 3 << 20]).unwrap_err();
    let store = open(&state).await;
    assert!(!store.is_up());
    fs::remove_file(&filler).unwrap();
    until("the store is up", async || store.is_up()).await;
    store.put(record("before", "1", Write::Replace)).await.unwrap();

    fs::write(&filler, vec![0; 3 << 20]).unwrap_err();
    assert!(store.put(record("during", &"x".repeat(100_000), Write::Replace)).await.is_err() && !store.is_up());
    assert_eq!(read(&*store, "before").await.unwrap(), "1");
    fs::remove_file(&filler).unwrap();
    until("the store is up again", async || store.is_up()).await;
    assert!(read(&*open(&state).await, "during").await.is_some());
}
