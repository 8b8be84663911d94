package dev.plait.ucp;

import dev.plait.UcxNativeStruct;
import java.io.Closeable;
import java.net.InetSocketAddress;
import java.util.concurrent.atomic.AtomicBoolean;

/** A socket on which a worker takes clients, until it or the worker is closed. */
// Newer compilers warn of a constructor that hands out this, and the worker must know it at once.
@SuppressWarnings("this-escape")
public class UcpListener extends UcxNativeStruct implements Closeable {
    private final Engine engine;
    private final long number = Native.newId();
    private final UcpListenerConnectionHandler handler;
    private final InetSocketAddress address;
    private final AtomicBoolean isClosed = new AtomicBoolean();

    /** Starts to listen. The parameters need an address, whose port may be 0, and a handler. */
    public UcpListener(UcpWorker worker, UcpListenerParams params) {
        if (params.getSockAddr() == null || params.handler == null) {
            throw Checks.invalid("a listener needs a socket address and a connection handler");
        }
        String wanted = Sockets.format(params.getSockAddr());
        engine = worker.engine;
        handler = params.handler;
        setNativeId(number);
        address = Sockets.parse(engine.handle.call(open -> {
            String bound = Native.listen(open, number, wanted, params.backlog);
            engine.listeners.put(number, this);
            return bound;
        }));
    }

    /** Returns the address that it is bound to, with the port that the system chose. */
    public InetSocketAddress getAddress() {
        return address;
    }

    /** Frees its address at once. Accepted endpoints live on. Closing it again throws. */
    @Override
    public void close() {
        if (isClosed.getAndSet(true)) {
            throw Checks.closed("listener");
        }
        setNativeId(null);
        engine.listeners.remove(number);
        engine.handle.ifOpen(open -> Native.unlisten(open, number));
    }

    static void deliver(Engine engine, Records records, int record) {
        UcpListener listener = engine.listeners.get(records.subject(record));
        UcpConnectionRequest request = new UcpConnectionRequest(engine.handle, records, record);
        boolean isHandled = false;
        try {
            if (listener != null && engine.handle.isOpen()) {
                listener.handler.onConnectionRequest(request);
                isHandled = true;
            }
        } finally {
            if (!isHandled) {
                request.rejectIfWaiting();
            }
        }
    }
}
