//! The stages against a model of each broker's habits, with a cut or a crash at every step.
//!
//! In each tick the broker routes an event, and the gateway takes one step. Requests, answers and saves all take time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::{Event, Stage, Task, View};
use crate::config::Receiver;
use crate::source::subscription::{Slot, Terminus};

const TICK: Duration = Duration::from_millis(100);
const ROUTING_TIME: Duration = Duration::from_secs(1);

/// More ticks than an undisturbed replacement takes.
const REPLACEMENT: u32 = 120;

#[derive(Clone, Copy, Debug)]
struct Habits {
    /// Otherwise an attach with another filter drops the backlog.
    keeps_old_filter: bool,
    /// Ticks between routing an event and showing it to a drain.
    routing_delay: u32,
    /// Ticks after a cut in which the old links still hold their subscriptions, and attaches are refused.
    lingers: u32,
}

const QPIDD: Habits = Habits { keeps_old_filter: true, routing_delay: 0, lingers: 7 };
const ARTEMIS: Habits = Habits { keeps_old_filter: false, routing_delay: 0, lingers: 0 };
const BROKER_J: Habits = Habits { keeps_old_filter: false, routing_delay: 9, lingers: 0 };

#[derive(Clone, Copy, Debug)]
enum Fault {
    Cut,
    Crash,
    /// The broker refuses every attach for a while.
    Refusals,
}

/// Events are the numbers of their ticks. Filter `n` passes the even ones, and those that leave `n` after division by 8.
fn terminus(filter: u32) -> Terminus {
    Terminus::of(&Receiver { topic: filter.to_string(), ..Receiver::default() })
}

fn passes(terminus: &Terminus, event: u32) -> bool {
    event.is_multiple_of(2) || terminus.topic == (event % 8).to_string()
}

/// A filter that no broker takes.
const BAD: u32 = 99;

struct Queue {
    terminus: Terminus,
    /// With the tick from which each is visible.
    events: VecDeque<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    AttachSent,
    /// The broker has acted, and this answer is on its way.
    Answering {
        is_refusal: bool,
    },
    Up,
    CloseSent,
    Closed,
}

struct Link {
    name: String,
    terminus: Terminus,
    phase: Phase,
}

struct World {
    habits: Habits,
    random: fastrand::Rng,
    start: Instant,
    tick: u32,
    queues: BTreeMap<String, Queue>,
    refuses_until: u32,
    away_until: u32,
    wanted: Terminus,
    stage: Stage,
    /// What a restart would read.
    saved: String,
    is_saved: bool,
    links: [Option<Link>; 2],
    stored: Vec<u32>,
    seen: BTreeSet<u32>,
}

fn json(stage: &Stage) -> String {
    serde_json::to_string(stage).unwrap()
}

impl World {
    /// The broker has a subscription to filter 1, which the gateway knows of or does not.
    fn new(habits: Habits, seed: u64, is_recorded: bool) -> Self {
        let stage = if is_recorded { Stage::checked(&terminus(1), false) } else { Stage::Absent };
        Self {
            habits,
            random: fastrand::Rng::with_seed(seed),
            start: Instant::now(),
            tick: 0,
            queues: [("ems".into(), Queue { terminus: terminus(1), events: VecDeque::new() })].into(),
            refuses_until: 0,
            away_until: 0,
            wanted: terminus(1),
            saved: json(&stage),
            is_saved: true,
            stage,
            links: [None, None],
            stored: Vec::new(),
            seen: BTreeSet::new(),
        }
    }

    fn view(&self) -> View<'_> {
        View {
            wanted: Some(&self.wanted),
            is_reading: true,
            is_saved: self.is_saved,
            is_attached: self.links.each_ref().map(|link| link.as_ref().is_some_and(|link| link.phase == Phase::Up)),
            routing_time: ROUTING_TIME,
            now: self.start + TICK * self.tick,
        }
    }

    fn note(&mut self, slot: Slot, event: Event) {
        if let Some(next) = self.stage.after(slot, event, self.view()) {
            self.enter(next);
        }
    }

    fn enter(&mut self, stage: Stage) {
        self.is_saved = json(&stage) == self.saved;
        self.stage = stage;
    }

    fn strike(&mut self, fault: Fault) {
        if let Fault::Refusals = fault {
            self.refuses_until = self.tick + 20;
        }
        // A request that is on its way may still arrive.
        for slot in Slot::BOTH {
            if self.random.bool() {
                self.serve(slot);
            }
        }
        self.links = [None, None];
        self.away_until = self.tick + self.random.u32(1..15);
        self.refuses_until = self.refuses_until.max(self.away_until + self.habits.lingers);
        self.enter(match fault {
            Fault::Crash => serde_json::from_str(&self.saved).unwrap(),
            Fault::Cut | Fault::Refusals => self.stage.after_disconnect(),
        });
    }

    fn run(&mut self, ticks: u32) {
        for _ in 0..ticks {
            self.tick += 1;
            for queue in self.queues.values_mut().filter(|queue| passes(&queue.terminus, self.tick)) {
                queue.events.push_back((self.tick, self.tick + self.habits.routing_delay));
            }
            if !self.is_saved && self.random.u8(..3) == 0 {
                self.saved = json(&self.stage);
                self.is_saved = true;
            }
            if self.tick >= self.away_until {
                while let Some(next) = self.stage.advanced(self.view()) {
                    self.enter(next);
                }
                Slot::BOTH.into_iter().for_each(|slot| self.step(slot));
            }
        }
    }

    /// The broker acts on a request.
    fn serve(&mut self, slot: Slot) {
        let Some(link) = &mut self.links[slot as usize] else { return };
        match link.phase {
            Phase::AttachSent => {
                let is_refusal = self.tick < self.refuses_until || link.terminus == terminus(BAD);
                link.phase = Phase::Answering { is_refusal };
                let is_kept = |queue: &Queue| self.habits.keeps_old_filter || queue.terminus == link.terminus;
                if !is_refusal && !self.queues.get(&link.name).is_some_and(is_kept) {
                    let queue = Queue { terminus: link.terminus.clone(), events: VecDeque::new() };
                    self.queues.insert(link.name.clone(), queue);
                }
            }
            Phase::CloseSent => {
                self.queues.remove(&link.name);
                link.phase = Phase::Closed;
            }
            _ => {}
        }
    }

    fn step(&mut self, slot: Slot) {
        let plan = self.stage.plan(slot, self.view());
        let task = plan.map(|plan| plan.task);
        let Some(link) = &self.links[slot as usize] else {
            let Some(plan) = plan.filter(|plan| plan.task != Task::AwaitSave) else { return };
            let name = slot.link_name("ems", plan.named_for);
            self.links[slot as usize] = Some(Link { name, terminus: plan.attach_to.clone(), phase: Phase::AttachSent });
            return self.note(slot, Event::AttachSent);
        };
        let name = link.name.clone();
        let terminus = link.terminus.clone();
        let next = match (link.phase, task) {
            (Phase::AttachSent | Phase::CloseSent, _) => return self.serve(slot),
            (Phase::Answering { is_refusal: true }, _) => {
                self.note(slot, Event::Refused);
                None
            }
            (Phase::Answering { is_refusal: false }, _) => {
                self.note(
                    slot,
                    Event::Attached { terminus: &terminus, keeps_old_filter: self.habits.keeps_old_filter },
                );
                Some(Phase::Up)
            }
            (Phase::Closed, _) => {
                self.note(slot, Event::Closed);
                None
            }
            (Phase::Up, None) => None,
            (Phase::Up, Some(Task::Close)) => Some(Phase::CloseSent),
            (Phase::Up, Some(Task::Hold | Task::AwaitSave)) => return,
            (Phase::Up, Some(task @ (Task::Read | Task::Drain))) => return self.read(slot, &name, task),
        };
        self.links[slot as usize] = next.map(|phase| Link { name, terminus, phase });
    }

    fn read(&mut self, slot: Slot, name: &str, task: Task) {
        let events = &mut self.queues.get_mut(name).unwrap().events;
        for _ in 0..4 {
            let Some((event, _)) = events.pop_front_if(|(_, visible_at)| *visible_at <= self.tick) else {
                return if task == Task::Drain {
                    self.note(slot, Event::Emptied)
                };
            };
            if !self.seen.insert(event) {
                // Only in an overlap does the pipeline look far enough back.
                let is_recent = self.stored.iter().rev().take(5).any(|&recent| recent == event);
                assert!(is_recent || self.stage.overlap(slot).is_some(), "{event} came again in {:?}", self.stage);
            } else {
                self.stored.push(event);
            }
        }
    }

    /// Lets it finish, and checks the ledger.
    #[track_caller]
    fn assert_settles(mut self, story: &str) {
        self.run(3 * REPLACEMENT);
        let story = format!("{:?}, {story}", self.habits);
        assert!(!self.stage.is_replacing(&self.wanted), "{story}: stuck in {:?}", self.stage);
        let left: Vec<_> = self.queues.iter().map(|(name, queue)| (name.as_str(), &queue.terminus)).collect();
        assert_eq!(left, [("ems", &self.wanted)], "{story}");

        let end = self.tick - 20;
        let under_every_filter =
            Vec::from_iter(self.stored.iter().copied().filter(|event| event % 2 == 0 && *event < end));
        assert_eq!(under_every_filter, Vec::from_iter((2..end).step_by(2)), "{story}");
        assert!((end - 20..end).all(|event| self.seen.contains(&event) == passes(&self.wanted, event)), "{story}");
    }
}

#[test]
fn a_change_loses_nothing_whatever_fails_at_whichever_step() {
    for habits in [QPIDD, ARTEMIS, BROKER_J] {
        for fault in [Fault::Cut, Fault::Crash, Fault::Refusals] {
            for (step, seed) in (0..REPLACEMENT).flat_map(|step| (0..3).map(move |seed| (step, seed))) {
                let mut world = World::new(habits, seed, true);
                world.run(5);
                world.wanted = terminus(3);
                world.run(step);
                world.strike(fault);
                world.assert_settles(&format!("{fault:?} at step {step}, seed {seed}"));
            }
        }
    }
}

#[test]
fn the_steps_that_are_struck_cover_a_whole_replacement() {
    for (habits, seed) in
        [QPIDD, ARTEMIS, BROKER_J].into_iter().flat_map(|habits| (0..3).map(move |seed| (habits, seed)))
    {
        let mut world = World::new(habits, seed, true);
        world.run(5);
        world.wanted = terminus(3);
        world.run(REPLACEMENT);
        assert!(!world.stage.is_replacing(&world.wanted), "{:?}", world.stage);
    }
}

#[test]
fn going_back_while_the_old_subscription_is_being_emptied_loses_none_of_its_events() {
    for (habits, seed) in
        [QPIDD, ARTEMIS, BROKER_J].into_iter().flat_map(|habits| (0..3).map(move |seed| (habits, seed)))
    {
        let mut world = World::new(habits, seed, true);
        world.wanted = terminus(3);
        while !matches!(world.stage, Stage::Overlapping { .. }) {
            world.run(1);
        }
        world.wanted = terminus(1);
        world.run(REPLACEMENT);
        assert!((1..REPLACEMENT).step_by(8).all(|event| world.seen.contains(&event)), "{habits:?}, seed {seed}");
        world.assert_settles(&format!("seed {seed}"));
    }
}

#[test]
fn an_older_filter_that_qpidd_holds_is_found_out_without_a_record() {
    for fault in [Fault::Cut, Fault::Crash] {
        for step in 0..REPLACEMENT {
            let mut world = World::new(QPIDD, step.into(), false);
            world.wanted = terminus(3);
            world.run(step);
            world.strike(fault);
            world.assert_settles(&format!("{fault:?} at step {step}"));
        }
    }
}

#[test]
fn changes_mistakes_and_faults_in_any_order_lose_nothing() {
    for habits in [QPIDD, ARTEMIS, BROKER_J] {
        for seed in 0..300 {
            let mut world = World::new(habits, seed, true);
            for _ in 0..12 {
                match world.random.u8(..7) {
                    0 => world.strike(Fault::Cut),
                    1 | 2 => world.strike(Fault::Crash),
                    3 => world.strike(Fault::Refusals),
                    4 => world.wanted = terminus(BAD),
                    _ => world.wanted = terminus(world.random.u32(..4) * 2 + 1),
                }
                let ticks = world.random.u32(..30);
                world.run(ticks);
            }
            world.wanted = terminus(5);
            world.assert_settles(&format!("seed {seed}"));
        }
    }
}
