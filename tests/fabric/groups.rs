//! Work groups.

use std::time::Duration;

use futures_util::TryStreamExt;
use tapline::fabric::Position;
use tapline::fabric::group::{Definition, GroupError, Settlement, Terms};

use crate::rig::*;

const ACK: Option<Settlement> = Some(Settlement::Ack);

on_both_fabrics!(
    members_share_the_messages_and_each_goes_to_one,
    a_group_goes_on_after_a_restart_with_what_it_had_not_acknowledged,
    what_a_lost_or_slow_member_held_goes_to_another,
    only_a_message_that_its_member_has_come_to_times_out,
    a_message_that_keeps_failing_becomes_a_dead_letter_and_can_be_requeued,
    a_message_that_brings_its_consumer_down_takes_no_other_with_it,
    an_idle_group_moves_past_what_it_does_not_want,
    a_group_has_one_owner_and_one_selection,
    deleting_a_group_ends_its_members,
    one_who_joins_alone_first_gets_what_another_left,
);

async fn members_share_the_messages_and_each_goes_to_one(keys: &str) {
    let (rig, definition) = (Rig::working(keys).await, group("work", ">"));
    let (mut one, mut other) = (rig.join(&definition, 50).await, rig.join(&definition, 50).await);
    rig.publish(events(0..3000)).await;
    let held = work(&mut one, 50, None).await;
    let mut all = [indexes(&held), indexes(&work(&mut other, 2950, ACK).await)].concat();
    all.sort_unstable();
    assert_eq!((held.len(), all), (50, Vec::from_iter(0..3000)));
    assert!(rig.groups.position("work").unwrap() <= held[0].message.seq);
    one.settle(seqs(&held), Settlement::Ack);
    assert_eq!(soon("the end", rig.groups.passed("work", 3000)).await, 3001);
    let report = rig.groups.list().await.unwrap().remove(0);
    assert_eq!((report.lag, report.members, report.oldest), (0, 2, None));
}

async fn a_group_goes_on_after_a_restart_with_what_it_had_not_acknowledged(keys: &str) {
    let (rig, definition) = (Rig::working(keys).await, Definition { from: Position::Now, ..group("work", ">") });
    rig.publish(events(100..110)).await;
    let mut member = rig.join(&definition, 10).await;
    rig.publish(events(0..10)).await;
    work(&mut member, 10, None).await;
    member.settle(vec![11, 12, 14, 20], Settlement::Ack);
    member.leave().await;
    rig.publish(events(10..12)).await;
    let rig = rig.reopen(keys).await;
    let report = rig.groups.list().await.unwrap().remove(0);
    assert_eq!((report.position, report.lag, report.outstanding, report.oldest.is_some()), (13, 8, 6, true));
    let rest = work(&mut rig.join(&definition, 10).await, 8, ACK).await;
    assert_eq!(indexes(&rest), [2, 4, 5, 6, 7, 8, 10, 11]);
    assert!(rest.iter().all(|delivery| delivery.attempt == 1));
}

async fn what_a_lost_or_slow_member_held_goes_to_another(keys: &str) {
    let (rig, definition) = (Rig::working(keys).await, group("work", ">"));
    rig.publish(events(0..5)).await;
    work(&mut rig.join(&definition, 5).await, 5, None).await;
    let terms = Terms { prefetch: 5, ack_timeout: Some(Duration::from_millis(200)) };
    let mut slow = rig.groups.join(&definition, terms).await.unwrap();
    let again = work(&mut slow, 10, None).await;
    let tries = Vec::from_iter(again.iter().filter(|again| again.message.seq == 1).map(|again| again.attempt));
    assert!(tries.starts_with(&[2, 3]), "{tries:?}");
    slow.leave().await;
    let mut rest = indexes(&work(&mut rig.join(&definition, 5).await, 5, ACK).await);
    rest.sort_unstable();
    assert_eq!(rest, [0, 1, 2, 3, 4]);
}

async fn only_a_message_that_its_member_has_come_to_times_out(keys: &str) {
    let (rig, definition) = (Rig::working(keys).await, group("work", ">"));
    let terms = Terms { prefetch: 100, ack_timeout: Some(Duration::from_secs(2)) };
    let mut member = rig.groups.join(&definition, terms).await.unwrap();
    rig.publish(events(0..50)).await;
    let held = work(&mut member, 50, None).await;
    for delivery in &held[1..] {
        tokio::time::sleep(Duration::from_millis(100)).await;
        member.settle(vec![delivery.message.seq], Settlement::Ack);
    }
    rig.publish(events(50..51)).await;
    let mut rest = indexes(&work(&mut member, 2, ACK).await);
    rest.sort_unstable();
    assert_eq!(rest, [0, 50]);
}

async fn a_message_that_keeps_failing_becomes_a_dead_letter_and_can_be_requeued(keys: &str) {
    let (rig, definition) = (Rig::working(keys).await, Definition { max_tries: Some(2), ..group("work", "ontap.>") });
    let mut member = rig.join(&definition, 10).await;
    rig.publish(events(0..1)).await;
    work(&mut member, 2, Some(Settlement::Nack("no luck".into()))).await;
    // A member gives up on a message when its consumer is ready for the next.
    tokio::select! {
        _ = rig.groups.passed("work", 1) => {}
        _ = work(&mut member, 1, None) => panic!("it was tried a third time"),
    }
    rig.publish(events(1..2)).await;
    work(&mut member, 1, Some(Settlement::Reject("never".into()))).await;
    soon("the second letter", rig.groups.passed("work", 3)).await;
    let letters: Vec<_> = rig.dead.list().try_collect().await.unwrap();
    let reasons = Vec::from_iter(letters.iter().map(|letter| (letter.seq, letter.reason.as_str())));
    assert_eq!(reasons, [(Some(1), "it failed 2 times; the last: no luck"), (Some(3), "never")]);
    assert_eq!(letters[0].whole().unwrap(), events(0..1)[0].amqp);
    assert_eq!(rig.groups.requeue("work", &letters[..1]).await.unwrap(), [Ok(())]);
    assert_eq!(indexes(&work(&mut member, 1, ACK).await), [0]);
}

async fn a_message_that_brings_its_consumer_down_takes_no_other_with_it(keys: &str) {
    let (rig, definition) = (Rig::working(keys).await, Definition { max_tries: Some(1), ..group("work", "ontap.>") });
    rig.publish(events(0..10)).await;
    work(&mut rig.join(&definition, 10).await, 10, None).await;
    let rest = work(&mut rig.join(&definition, 10).await, 9, ACK).await;
    assert_eq!((indexes(&rest), rest[0].attempt), (Vec::from_iter(1..10), 2));
    soon("the letter", rig.groups.passed("work", 10)).await;
    let letters: Vec<_> = rig.dead.list().try_collect().await.unwrap();
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| letter.seq)), [Some(1)]);
}

async fn an_idle_group_moves_past_what_it_does_not_want(keys: &str) {
    let (rig, mut definition) = (Rig::working(keys).await, group("rare", ">"));
    definition.selection.filter = Some("index = 4000".parse().unwrap());
    rig.groups.define(&definition).await.unwrap();
    rig.publish(events(0..5000)).await;
    assert_eq!(soon("the skip", rig.groups.passed("rare", 4000)).await, 4001);
    let mut member = rig.join(&definition, 1).await;
    assert_eq!(indexes(&work(&mut member, 1, ACK).await), [4000]);
    member.leave().await;
    soon("the end", rig.groups.passed("rare", 5000)).await;
}

async fn a_group_has_one_owner_and_one_selection(keys: &str) {
    let (rig, name) = (Rig::working(keys).await, "any name: é.*");
    rig.groups.define(&group(name, "a.>")).await.unwrap();
    let strangers = Definition { owner: "bob".into(), ..group(name, "a.>") };
    assert!(matches!(rig.groups.define(&strangers).await, Err(GroupError::NotYours(_))));
    assert!(matches!(rig.groups.delete(name, Some("bob")).await, Err(GroupError::NotYours(_))));
    assert!(matches!(rig.groups.define(&group(name, "b.>")).await, Err(GroupError::Conflict(_))));
    rig.groups.define(&Definition { redefines: true, ..group(name, "b.>") }).await.unwrap();
    let report = rig.groups.list().await.unwrap().remove(0);
    assert_eq!((report.name.as_str(), report.selection), (name, selection("b.>")));
}

async fn one_who_joins_alone_first_gets_what_another_left(keys: &str) {
    let (rig, definition) = (Rig::working(keys).await, group("output", ">"));
    rig.publish(events(0..10)).await;
    let mut failing = rig.join(&definition, 3).await;
    let held = work(&mut failing, 3, None).await;
    failing.settle(seqs(&held), Settlement::Nack("not now".into()));
    failing.leave().await;
    let terms = Terms { prefetch: 10, ack_timeout: None };
    let mut heir = rig.groups.join_alone(&definition, terms).await.unwrap();
    assert_eq!(indexes(&work(&mut heir, 10, ACK).await), Vec::from_iter(0..10));
}

async fn deleting_a_group_ends_its_members(keys: &str) {
    let rig = Rig::working(keys).await;
    let mut member = rig.join(&group("work", ">"), 1).await;
    rig.groups.delete("work", Some("ann")).await.unwrap();
    soon("the member's end", async { while member.next().await.is_ok() {} }).await;
    assert!(rig.groups.list().await.unwrap().is_empty());
    assert!(matches!(rig.groups.delete("work", None).await, Err(GroupError::Missing(_))));
}
