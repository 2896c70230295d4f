//! The `file` kind.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::rig::{Rig, numbered, until};
use crate::sinks::lines;

fn rig(dir: &Path, settings: &str) -> Rig {
    Rig::output(&format!("kind = 'file'\ndir = {dir:?}\n{settings}"))
}

fn names(dir: &Path) -> BTreeSet<String> {
    std::fs::read_dir(dir)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

fn holds(dir: &Path, wanted: &[&str]) {
    until(&format!("the files {wanted:?}"), || names(dir).iter().eq(wanted).then_some(()));
}

fn write_aged(dir: &Path, name: &str, text: &str, days: u64) {
    std::fs::create_dir_all(dir).unwrap();
    std::fs::write(dir.join(name), text).unwrap();
    File::open(dir.join(name)).unwrap().set_modified(SystemTime::now() - Duration::from_secs(days * 86_400)).unwrap();
}

fn unzipped(path: &Path) -> String {
    std::io::read_to_string(flate2::read::GzDecoder::new(File::open(path).unwrap())).unwrap()
}

#[test]
fn by_default_there_is_a_file_a_day_and_one_that_is_moved_is_made_anew() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("not/yet");
    let rig = rig(&dir, "");
    for n in 0..2 {
        rig.publish("a.x", numbered(n..n + 1));
        rig.settled();
        let name = names(&dir).pop_first().unwrap();
        let [message] = &lines(&dir.join(&name))[..] else { panic!("{name} does not have one line") };
        assert_eq!(name, format!("out-{}.jsonl", &message["received_at"].as_str().unwrap()[..10]));
        assert_eq!((&message["topic"], &message["body"]["n"]), (&json!("a.x"), &json!(n)));
        std::fs::rename(&dir, root.path().join(n.to_string())).unwrap();
    }
}

#[test]
fn a_message_can_neither_leave_the_folder_nor_add_a_line() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("a/b");
    let rig = rig(&dir, "file_name = '{v..}'\nline = '''{\"v\":\n\"{{ v }}\"}'''");
    let outside = root.path().join("outside").display().to_string();
    let values =
        ["..", "../up", "../../up", &outside, ".hidden", "a\0b\n{\"v\": 1}", &"x".repeat(300)].map(String::from);
    let values: BTreeSet<_> = values.into_iter().chain((0..100).map(|n| n.to_string())).collect();
    rig.publish("a.x", values.iter().map(|value| json!({"v": value})));
    rig.settled();
    assert!(names(root.path()).iter().eq(["a"]) && names(&root.path().join("a")).iter().eq(["b"]));
    let written = names(&dir).into_iter().flat_map(|name| lines(&dir.join(name)));
    assert_eq!(BTreeSet::from_iter(written.map(|line| line["v"].as_str().unwrap().to_owned())), values);
}

#[test]
fn a_torn_line_is_removed_at_the_start_even_if_nothing_more_is_written() {
    let dir = tempfile::tempdir().unwrap();
    write_aged(dir.path(), "out-2020-01-01.jsonl", "{\"n\":1}\n{\"n\"", 0);
    let _rig = rig(dir.path(), "");
    let text = || std::fs::read_to_string(dir.path().join("out-2020-01-01.jsonl")).unwrap();
    until("the line to be removed", || (text() == "{\"n\":1}\n").then_some(()));
}

#[test]
fn past_files_are_gzipped_and_nothing_is_deleted_or_replaced() {
    let dir = tempfile::tempdir().unwrap();
    let this_year = format!("{}.jsonl", jiff::Timestamp::now().strftime("%Y"));
    for (name, days) in
        [("2019.jsonl", 2000), ("2020.jsonl", 9), ("2020.jsonl.gz", 9), ("2021.jsonl", 0), (&this_year, 9)]
    {
        write_aged(dir.path(), name, &format!("{name}\n"), days);
    }
    write_aged(dir.path(), "notes.jsonl", "unfinished", 9);
    let _rig = rig(dir.path(), "file_name = '%Y.jsonl'");
    holds(dir.path(), &["2019.jsonl.gz", "2020.jsonl.2.gz", "2020.jsonl.gz", "2021.jsonl", &this_year, "notes.jsonl"]);
    assert_eq!(unzipped(&dir.path().join("2020.jsonl.2.gz")), "2020.jsonl\n");
    assert_eq!(std::fs::read_to_string(dir.path().join("2020.jsonl.gz")).unwrap(), "2020.jsonl.gz\n");
    assert_eq!(std::fs::read_to_string(dir.path().join("notes.jsonl")).unwrap(), "unfinished");
}

#[test]
fn past_files_move_to_the_backup_folder_and_are_deleted_at_their_age() {
    for (compress, moved) in [(true, "out-2020-01-03.jsonl.gz"), (false, "out-2020-01-03.jsonl")] {
        let root = tempfile::tempdir().unwrap();
        let (dir, backup) = (root.path().join("live"), root.path().join("backup"));
        write_aged(&dir, "out-2020-01-02.jsonl", "old\n", 31);
        write_aged(&dir, "out-2020-01-03.jsonl", "kept\n", 29);
        write_aged(&backup, "out-2020-01-01.jsonl.2.gz", "old", 32);
        write_aged(&backup, "other-2020-01-01.jsonl.gz", "not ours", 32);
        let _rig = rig(&dir, &format!("backup_dir = {backup:?}\ndelete_after = '30d'\ncompress = {compress}"));
        holds(&dir, &[]);
        holds(&backup, &["other-2020-01-01.jsonl.gz", moved]);
        let path = backup.join(moved);
        assert_eq!(if compress { unzipped(&path) } else { std::fs::read_to_string(&path).unwrap() }, "kept\n");
        assert!(path.metadata().unwrap().modified().unwrap().elapsed().unwrap() > Duration::from_secs(28 * 86_400));
    }
}

#[test]
fn a_backup_folder_that_cannot_be_written_shows_in_health_and_costs_nothing() {
    let dir = tempfile::tempdir().unwrap();
    write_aged(dir.path(), "out-2020-01-01.jsonl", "kept\n", 9);
    write_aged(dir.path(), "a-file", "", 0);
    let rig = rig(dir.path(), &format!("backup_dir = {:?}", dir.path().join("a-file/backup")));
    rig.faulty("out-2020-01-01.jsonl");
    rig.publish("a.x", numbered(0..1));
    rig.settled();
    assert_eq!(names(dir.path()).len(), 3);
}

#[test]
fn deleting_its_group_makes_it_start_again() {
    let dir = tempfile::tempdir().unwrap();
    let rig = rig(dir.path(), "from = 'start'\nfile_name = 'all.jsonl'\nline = '{{ n }}'");
    rig.publish("a.x", numbered(0..2));
    rig.settled();
    rig.cli(&["group", "delete", "out"]).ok();
    until("the lines to come again", || (lines(&dir.path().join("all.jsonl")) == [0, 1, 0, 1]).then_some(()));
}
