#include "sched/follower.h"

#define SCORE_TO_FOLLOW 16
#define SCORE_MOST 32
#define PENALTY 8
#define SMOOTHING 16
#define SYNS_TO_PROVE 256

/* What following may cost before it has saved anything, and the most that it can bank. */
#define ADVANCE_NS 1000000
#define SAVED_NS_MOST 5000000

void follower_stop(struct follower *follower)
{
    follower->following = false;
    follower->score = 0;
}

static void judge(struct follower *follower, uint32_t waited_ns, uint64_t now)
{
    follower->saved_ns = MIN(follower->saved_ns + follower->usual_ns - waited_ns, SAVED_NS_MOST);
    if (++follower->followed >= SYNS_TO_PROVE && follower->saved_ns == SAVED_NS_MOST)
        follower->backoff.length = 0;
    if (follower->saved_ns >= 0)
        return;
    backoff_extend(&follower->backoff, now);
    follower_stop(follower);
}

void follower_note(struct follower *follower, struct follower_syn syn, uint64_t now)
{
    if (follower->following)
        judge(follower, syn.waited_ns, now);
    else /* One stall must not make every later wait look short. */
        follower->usual_ns +=
            (MIN(syn.waited_ns, follower->usual_ns * 2 + 10000) - follower->usual_ns) / SMOOTHING;
    if (now > follower->until)
        follower_stop(follower);
    follower->until = now + FOLLOWER_QUIET_MS;
    if (!follower->score)
        follower->cpu = syn.cpu;
    if (syn.alone && syn.cpu == follower->cpu)
        follower->score = MIN(follower->score + 1, SCORE_MOST);
    else if (follower->score > PENALTY)
        follower->score -= PENALTY;
    else
        follower_stop(follower);
    if (follower->following || follower->score < SCORE_TO_FOLLOW || now < follower->backoff.until)
        return;
    follower->following = true;
    follower->followed = 0;
    follower->saved_ns = ADVANCE_NS;
}
