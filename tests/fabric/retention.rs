//! What is removed, what is spared, and how a consumer hears of it.

use std::ops::Range;
use std::time::Duration;

use futures_util::TryStreamExt;
use tapline::fabric::group::Settlement;
use tapline::fabric::{Delivery, Span};

use crate::rig::*;

const SMALL: &str = "max_size = \"256KiB\"\n";

on_both_fabrics!(
    with_no_group_the_oldest_go_and_a_late_follower_is_told,
    a_group_blocks_a_full_fabric_until_it_acknowledges,
    deleting_the_group_or_raising_the_size_ends_a_block,
    drop_oldest_gives_up_a_groups_messages_and_tells_it,
    age_spares_what_a_group_has_not_passed,
    a_dead_letter_can_be_retried_after_its_message_has_gone,
);

async fn feed(rig: &Rig, indexes: Range<u64>) {
    for start in indexes.step_by(20) {
        rig.publish(events(start..start + 20)).await;
    }
}

async fn span(rig: &Rig) -> Span {
    rig.fabric.span().await.unwrap()
}

/// Each message was delivered or counted as lost, and some of both.
fn assert_accounted_for(deliveries: &[Delivery], total: u64) {
    let lost: u64 = deliveries.iter().map(|delivery| delivery.loss_gap).sum();
    assert!(lost > 0 && deliveries.len() > 100, "{lost} lost and {} delivered", deliveries.len());
    assert_eq!(lost + deliveries.len() as u64, total);
}

async fn with_no_group_the_oldest_go_and_a_late_follower_is_told(keys: &str) {
    let rig = Rig::working(&[keys, SMALL].concat()).await;
    feed(&rig, 0..2000).await;
    assert!(span(&rig).await.bytes <= 256 << 10);
    assert_eq!(*rig.fabric.fault().borrow(), None);
    assert_accounted_for(&rig.replay(">", 1).await, 2000);
    assert_eq!(rig.fabric.fetch(&[5, 2000]).await.unwrap().len(), 1);
}

async fn a_group_blocks_a_full_fabric_until_it_acknowledges(keys: &str) {
    let (rig, definition) = (Rig::working(&[keys, SMALL].concat()).await, group("slow", ">"));
    rig.groups.define(&definition).await.unwrap();
    let consume = async {
        assert!(rig.faulty("is full").await.contains("\"slow\""));
        assert!(matches!(span(&rig).await, Span { first: 1, next: 200..600, .. }));
        work(&mut rig.join(&definition, 100).await, 2000, Some(Settlement::Ack)).await
    };
    let (deliveries, ()) = tokio::join!(consume, feed(&rig, 0..2000));
    assert_eq!(indexes(&deliveries), Vec::from_iter(0..2000));
    assert!(deliveries.iter().all(|delivery| delivery.loss_gap == 0));
    rig.well().await;
}

async fn deleting_the_group_or_raising_the_size_ends_a_block(keys: &str) {
    let rig = Rig::working(&[keys, SMALL].concat()).await;
    rig.groups.define(&group("slow", ">")).await.unwrap();
    let mut next = 0;
    let mut fill = async || {
        while rig.fabric.publish(&batch(events(next..next + 1))).await.is_ok() {
            next += 1;
        }
        // No one is publishing now, so the fabric must know by itself, both ways.
        tokio::time::sleep(Duration::from_millis(1500)).await;
        rig.faulty("is full").await;
    };
    fill().await;
    rig.reconfigure(&[keys, "max_size = \"400KiB\""].concat()).await;
    rig.well().await;
    fill().await;
    assert!(matches!(span(&rig).await, Span { first: 1, bytes: 400_000.., .. }));
    rig.groups.delete("slow", None).await.unwrap();
    rig.well().await;
    assert!(span(&rig).await.first > 1);
}

async fn drop_oldest_gives_up_a_groups_messages_and_tells_it(keys: &str) {
    let rig = Rig::working(&[keys, SMALL, "when_full = \"drop_oldest\""].concat()).await;
    let (mut member, mut deliveries) = (rig.join(&group("slow", ">"), 10).await, Vec::<Delivery>::new());
    rig.publish(events(5000..5010)).await;
    work(&mut member, 10, None).await;
    member.leave().await;
    feed(&rig, 0..2000).await;
    let mut member = rig.join(&group("slow", ">"), 100).await;
    while deliveries.last().is_none_or(|last| last.message.seq < 2010) {
        deliveries.extend(work(&mut member, 1, Some(Settlement::Ack)).await);
    }
    assert_accounted_for(&deliveries, 2010);
}

async fn age_spares_what_a_group_has_not_passed(keys: &str) {
    let (rig, definition) = (Rig::working(&[keys, "max_age = \"1s\""].concat()).await, group("slow", "*.odd"));
    rig.groups.define(&definition).await.unwrap();
    rig.publish(events(0..1)).await;
    rig.publish(events(1..10)).await;
    until("the unwanted message to go", async || span(&rig).await.first == 2).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let mut member = rig.join(&definition, 10).await;
    assert_eq!(indexes(&work(&mut member, 5, Some(Settlement::Ack)).await), [1, 3, 5, 7, 9]);
    until("the rest to go", async || span(&rig).await == Span { first: 11, next: 11, bytes: 0 }).await;
    assert_eq!(rig.replay(">", 1).await.len(), 0);
    member.leave().await;
    let rig = rig.reopen(keys).await;
    rig.publish(events(10..11)).await;
    let stored = rig.replay(">", 1).await;
    assert_eq!((seqs(&stored), stored[0].loss_gap), (vec![11], 10));
}

async fn a_dead_letter_can_be_retried_after_its_message_has_gone(keys: &str) {
    let (rig, definition) = (Rig::working(&[keys, "max_age = \"1s\""].concat()).await, group("work", "ontap.>"));
    rig.groups.define(&group("keeps the letters", "tapline.dead.>")).await.unwrap();
    let mut member = rig.join(&definition, 10).await;
    rig.publish(events(7..8)).await;
    work(&mut member, 1, Some(Settlement::Reject("never".into()))).await;
    until("the message to go", async || span(&rig).await.first == 2).await;
    for count in 1..=2 {
        let letters = async || rig.dead.list().try_collect::<Vec<_>>().await.unwrap();
        until("the letter", async || letters().await.len() == count).await;
        assert_eq!(rig.groups.requeue("work", &letters().await[count - 1..]).await.unwrap(), [Ok(())]);
        let again = work(&mut member, 1, Some(Settlement::Reject("still not".into()))).await.remove(0).message;
        let original = events(7..8).remove(0);
        assert_eq!((again.id, again.topic, again.amqp), (original.id, original.topic, original.amqp));
    }
}
