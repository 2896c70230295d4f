//! Reading the log in order, at the reader's own pace: notifications and replay.

use std::ops::Range;
use std::sync::Arc;

use futures_util::StreamExt;

use super::{Deliveries, Fabric, Page, Pages, Selection, Unavailable};

/// Skipping further than this is cheaper by a new read than by going through the pages between.
const LONGEST_SKIP: u64 = 2000;

/// Gives the page for any position, keeping its read open while positions move forward.
pub(super) struct Cursor {
    fabric: Arc<dyn Fabric>,
    /// The mutex is never locked. It lets the cursor be shared by reference, which a stream alone cannot.
    pages: Option<parking_lot::Mutex<Pages>>,
    page: Page,
    /// The lowest position that `page` answers for.
    start: u64,
}

impl Cursor {
    pub fn new(fabric: Arc<dyn Fabric>) -> Self {
        Self { fabric, pages: None, page: Page { messages: Arc::default(), next: 0 }, start: 0 }
    }

    /// Waits for a page that reaches past `position`. Safe to cancel.
    pub async fn page_at(&mut self, position: u64) -> Result<Page, Unavailable> {
        if !(self.start..self.page.next.saturating_add(LONGEST_SKIP)).contains(&position) {
            self.pages = None;
        }
        if self.pages.is_none() {
            (self.start, self.page.next) = (position, position);
        }
        let pages = self.pages.get_or_insert_with(|| self.fabric.read(position).into()).get_mut();
        while self.page.next <= position {
            (self.start, self.page.messages) = (self.page.next, Arc::default());
            match pages.next().await.unwrap_or_else(|| Err(Unavailable::because("the fabric has closed"))) {
                Ok(page) => self.page = page,
                Err(error) => {
                    self.pages = None;
                    return Err(error);
                }
            }
        }
        Ok(self.page.clone())
    }
}

/// Gets every selected message in a range of the log, in order. It holds one page, however far behind it is.
pub struct Follower {
    cursor: Cursor,
    selection: Selection,
    left: Range<u64>,
    lost: u64,
}

impl Follower {
    /// A range that ends at `u64::MAX` carries on into the present.
    pub fn new(fabric: Arc<dyn Fabric>, selection: Selection, range: Range<u64>) -> Self {
        Self { cursor: Cursor::new(fabric), selection, left: range, lost: 0 }
    }

    /// The next deliveries, or `None` at the end of the range. Safe to cancel, and to call again after an error.
    pub async fn next(&mut self) -> Result<Option<Deliveries>, Unavailable> {
        if self.left.is_empty() {
            return Ok(None);
        }
        let page = self.cursor.page_at(self.left.start).await?;
        let deliveries = self.selection.pick(&page, self.left.clone(), usize::MAX, &mut self.lost);
        self.left.start = deliveries.next;
        Ok(Some(deliveries))
    }
}
