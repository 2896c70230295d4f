# ActiveMQ's selector engine, which tests/filters compares tapline's with, and a JDK to run it.
command -v javac >/dev/null || apt_install default-jdk-headless
apt_install libactivemq-java libgeronimo-jms-1.1-spec-java libhawtbuf-java libslf4j-java
