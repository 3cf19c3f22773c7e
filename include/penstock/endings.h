/* How a connection can end, for the log and the event stream. */
#pragma once

#define ENDINGS(X)                                                                                 \
    X(FINISHED, finished, "both ends closed, or every reply has come")                             \
    X(CLIENT_RESET, client_reset, "the client reset it")                                           \
    X(BACKEND_RESET, backend_reset, "the backend reset it")                                        \
    X(REFUSED, refused, "it was refused")                                                          \
    X(ABANDONED, abandoned, "the client left while it waited")                                     \
    X(UNANSWERED, unanswered, "the client never finished the handshake")                           \
    X(VANISHED, vanished, "one end stopped answering probes")                                      \
    X(KILLED, killed, "an operator ended it")                                                      \
    X(CUT_OFF, cut_off, "its address or its route left the host")                                  \
    X(STOPPED, stopped, "the daemon stopped")                                                      \
    X(IDLE, idle, "IdleTimeout ran out")                                                           \
    X(BACKEND_DOWN, backend_down, "its backend went down, and OnDown is reset")                    \
    X(EXPIRED, expired, "SessionTimeout ran out")                                                  \
    X(ANSWER_LOST, answer_lost, "its backend skipped a request, and slots were short")             \
    X(BACKEND_LEFT, backend_left, "its client went on sending to a silent or retired backend")     \
    X(HALF_CLOSED, half_closed, "the backend had closed, and HalfClosedTimeout ran out")

#define AS_ENDING(id, name, text) ENDING_##id,
enum ending {
    ENDINGS(AS_ENDING) ENDING_COUNT,
};
